// Package mysqlbackend keeps locks on MySQL 8.0.26 or MariaDB 10.6 and later,
// through database/sql. Pass the result of [New] to advisory.New. It needs no
// table and no privilege, and imports no driver.
//
// The server has only exclusive locks on names (GET_LOCK), so a key is a gate
// name and 16 reader names. A writer takes the gate and then finds every reader
// name free. A reader takes one reader name and then finds the gate free. As
// each looks only after it has taken, one of any two sees the other. A writer
// keeps the gate while it waits for readers, so new readers yield to it.
//
// A session is a pooled connection whose wait_timeout is the lease.
package mysqlbackend

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// Backend is a [backend.Backend] on a *sql.DB.
type Backend struct {
	db        *sql.DB
	pool      *sqlpool.Pool
	dedicated bool
	aliases   aliases
	invalid   error // of the first bad option

	// home is the database that db's connections start in.
	home atomic.Pointer[database]
	// own is where db's connections last led, and lent is where those given to
	// LockConn did. A statement that finds the same there saves a survey.
	own, lent atomic.Pointer[site]
	// standby is the run of the last server that was refused as one.
	standby   atomic.Pointer[string]
	sightings sightings
}

var _ backend.Backend = (*Backend)(nil)

// Option configures [New].
type Option func(*Backend)

// Dedicated says that db serves only one Locker, which may then use all of its
// connections, even in a pool of one.
func Dedicated() Option { return func(b *Backend) { b.dedicated = true } }

// Alias makes k the server's lock of that name, so that it excludes code which
// calls GET_LOCK(name) itself. Every program that locks k needs the same Alias.
//
// Such a lock belongs to the whole server and has one mode: a session that asks
// for it shared keeps all other sessions out. The name has 1 to 64 characters.
// Two that differ only in case are refused, since MySQL takes them for one.
func Alias(k keys.Key, name string) Option {
	return func(b *Backend) {
		if err := b.aliases.add(k, name); b.invalid == nil {
			b.invalid = err
		}
	}
}

// New returns a backend that borrows connections from db. It does no I/O and
// never closes db. advisory.New reports a bad argument.
func New(db *sql.DB, opts ...Option) *Backend {
	b := &Backend{db: db, pool: sqlpool.New(db, explainLogin), aliases: aliases{}}
	for _, opt := range opts {
		if opt == nil {
			b.invalid = fmt.Errorf("%w: an option is nil", backend.ErrInvalid)
			break
		}
		opt(b)
	}
	if b.dedicated {
		b.pool.Dedicate()
	}
	return b
}

func (b *Backend) validate() error {
	if b == nil || b.db == nil {
		return fmt.Errorf("%w: the database (*sql.DB) is nil", backend.ErrInvalid)
	}
	return b.invalid
}

// Traits implements [backend.Backend].
func (b *Backend) Traits() (backend.Traits, error) {
	if err := b.validate(); err != nil {
		return backend.Traits{}, err
	}
	return backend.Traits{PoolSize: b.pool.Size(), Dedicated: b.dedicated, NoTxLocks: true}, nil
}

// LockTx is refused: a named lock outlives its transaction.
func (b *Backend) LockTx(context.Context, backend.Tx, []backend.Lock, backend.TxOptions) (bool, error) {
	return false, errLockTx
}

// GuardTx is refused, as LockTx is.
func (b *Backend) GuardTx(context.Context, backend.Tx, []backend.Lock, backend.ServerID, time.Duration) error {
	return errGuardTx
}
