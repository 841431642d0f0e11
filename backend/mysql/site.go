package mysqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// surveyLife is how long a survey is trusted. Every pin and heartbeat checks
// read_only, so this bounds only how late other changes of role are noticed.
const surveyLife = 10 * time.Second

// maxStrays is how many new connections in a row must have run USE for that to be the pool's way.
const maxStrays = 3

var errStrayed = errors.New("the connection has changed its database with USE")

// site is a database on a server that is fit for locks.
type site struct {
	*server
	names    names
	cleanSQL string
	// keepsLease is set once a lease has been read back from there.
	keepsLease atomic.Bool
}

func (b *Backend) newSite(s *server, db database) *site {
	return &site{server: s, names: namesIn(db, b.aliases), cleanSQL: cleanSQL(b.aliases)}
}

func (s *site) fresh() bool { return s != nil && time.Since(s.surveyed) < surveyLife }

func (s *site) id() backend.ServerID { return backend.ServerID(s.run + "/" + s.names.prefix) }

// surveyOwn finds out where a connection of b's own pool leads, once home is known.
func (b *Backend) surveyOwn(ctx context.Context, conn *sql.Conn) (*site, error) {
	s, err := survey(ctx, conn)
	if err != nil {
		return nil, err
	}
	return b.settle(s), nil
}

// settle makes s the server of b's own pool. Locks there belong to the database
// that the pool starts in, whatever USE has done to a connection since.
func (b *Backend) settle(s *server) *site {
	if before := b.own.Load(); before != nil {
		s.promoted = s.promotedAfter(before.server)
	}
	found := b.newSite(s, *b.home.Load())
	b.own.Store(found)
	return found
}

// findHome sets b.home from a connection that has never run USE.
func (b *Backend) findHome(ctx context.Context) error {
	if err := b.validate(); err != nil || b.home.Load() != nil {
		return err
	}
	strays := 0
	return b.pool.Search(ctx, 0, func(conn *sql.Conn) (sqlpool.Verdict, error) {
		s, err := survey(ctx, conn)
		if err != nil {
			return verdictOn(err, sqlpool.Return), err
		}
		if strays++; s.strayed && strays <= maxStrays {
			b.pool.DiscardIdle()
			return sqlpool.Retry, errStrayed
		}
		b.home.CompareAndSwap(nil, &s.database)
		b.settle(s)
		return sqlpool.Return, nil
	})
}

// surveyLent finds out where a caller's connection leads. Its locks belong to
// the database that it started in, which after a USE is taken to be b's.
func (b *Backend) surveyLent(ctx context.Context, conn *sql.Conn, patience time.Duration) (*site, error) {
	s, err := survey(ctx, conn)
	if err != nil {
		return nil, err
	}
	db := s.database
	if s.strayed {
		// The caller may have the pool's last connection.
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := b.findHome(ctx); err != nil {
			return nil, fmt.Errorf("%w, and no other could be had: %s", errStrayed, err.Error())
		}
		db = *b.home.Load()
	}
	found := b.newSite(s, db)
	if db == s.database {
		b.lent.Store(found)
	}
	return found, nil
}

// borrow lends use a pooled connection that is fit for locks. use may be run again on another.
func (b *Backend) borrow(ctx context.Context, use func(*sql.Conn, *site) error) error {
	if err := b.findHome(ctx); err != nil {
		return err
	}
	return b.pool.Search(ctx, 0, func(conn *sql.Conn) (sqlpool.Verdict, error) {
		s, err := b.locate(ctx, conn)
		if err == nil {
			err = use(conn, s)
		}
		return verdictOn(err, sqlpool.Return), err
	})
}

// locate is surveyOwn, in one cheap statement if nothing has changed.
func (b *Backend) locate(ctx context.Context, conn *sql.Conn) (*site, error) {
	if known := b.own.Load(); known.fresh() {
		var same sql.NullBool
		if err := conn.QueryRowContext(ctx, selectSQL(known.sameServerSQL)).Scan(&same); err != nil || same.Bool {
			return known, err
		}
	}
	return b.surveyOwn(ctx, conn)
}

// Primary implements [backend.Backend].
func (b *Backend) Primary(ctx context.Context) (backend.ServerID, error) {
	if b.db.Stats().Idle > 0 {
		_ = b.borrow(ctx, func(*sql.Conn, *site) error { return nil })
	}
	if s := b.own.Load(); s != nil {
		return s.id(), nil
	}
	return "", nil
}
