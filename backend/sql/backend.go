// Package sqlbackend keeps locks on PostgreSQL 14 or later, through any
// database/sql driver. Pass the result of [New] to advisory.New.
//
// A session is a pooled connection that is pinned inside a transaction. A
// pooler cannot move an open transaction to another client, and the server
// ends one that stays silent for idle_in_transaction_session_timeout, which is
// the lease. Each heartbeat commits and chains, so no transaction grows old;
// the locks are session-level and outlive the commits.
//
// Only two forms of statement work on every driver and pooler: an Exec without
// arguments, whose row count carries the answer, and a statement that is
// prepared and closed inside one transaction. Every name in them is the
// catalog's, so no search_path changes their meaning.
package sqlbackend

import (
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// Backend is a [backend.Backend] on a *sql.DB.
type Backend struct {
	db        *sql.DB
	pool      *sqlpool.Pool
	dedicated bool
	nameSQL   string
	onLibPQ   func() bool
	// known is what the last session that was examined found.
	known atomic.Pointer[facts]
	// These are set once a lock of LockTx, or of LockConn, has been seen in the lock table.
	txLocksShown, connLocksShown atomic.Bool
	// defaultTxLimit is half of the lock table or a little less, once a transaction has needed to know.
	defaultTxLimit atomic.Int64
}

var _ backend.Backend = (*Backend)(nil)

// New returns a backend that borrows connections from db. It does no I/O and
// never closes db.
func New(db *sql.DB, opts ...Option) *Backend {
	o := newOptions(opts)
	b := &Backend{db: db, pool: sqlpool.New(db, explainConnect), dedicated: o.dedicated, nameSQL: nameSQL(o.identity)}
	b.onLibPQ = sync.OnceValue(func() bool { return strings.TrimPrefix(fmt.Sprintf("%T", db.Driver()), "*") == "pq.Driver" })
	if o.dedicated {
		b.pool.Dedicate()
	}
	return b
}

// Traits implements [backend.Backend].
func (b *Backend) Traits() (backend.Traits, error) {
	if b == nil || b.db == nil {
		return backend.Traits{}, fmt.Errorf("%w: the database (*sql.DB) is nil", backend.ErrInvalid)
	}
	return backend.Traits{PoolSize: b.pool.Size(), Dedicated: b.dedicated}, nil
}
