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

const (
	// surveyLife is how long a survey is trusted. Every pin and heartbeat checks
	// read_only, so this bounds only how late other changes of role are noticed.
	surveyLife = 10 * time.Second
	// maxStrays is how many connections in a row must have run USE for that to
	// be how the pool sets them up.
	maxStrays = 3
)

var errStrayed = errors.New("the connection has changed its database with USE")

// site is a database on a server that is fit for locks.
type site struct {
	*server
	id       backend.ServerID
	names    names
	cleanSQL string
	// keepsLease is set once a lease has been read back from there.
	keepsLease atomic.Bool
}

func (b *Backend) newSite(s *server, db database) *site {
	n := namesIn(db, b.aliases)
	return &site{server: s, id: backend.ServerID(s.run + " " + n.prefix), names: n, cleanSQL: cleanSQL(b.aliases)}
}

func (s *site) fresh() bool { return s != nil && time.Since(s.surveyed) < surveyLife }

// search offers b's own connections to try, and ends with success once it returns nil.
func (b *Backend) search(ctx context.Context, patience time.Duration, success sqlpool.Verdict, try func(*sql.Conn) error) error {
	var setAside []*sql.Conn
	defer func() {
		for _, conn := range setAside {
			_ = conn.Close() // it is as it came
		}
	}()
	// After a failover the idle connections lead to the old primary, but a new one may not.
	mayHaveMoved := b.pool.Current() != ""
	return b.pool.Search(ctx, patience, func(conn *sql.Conn) (sqlpool.Verdict, error) {
		switch err := try(conn); {
		case err == nil:
			return success, nil
		case errors.Is(err, errInUse):
			setAside = append(setAside, conn)
			return sqlpool.SetAside, err
		case errors.Is(err, errPostgres) || errors.Is(err, errNotMySQL):
			return sqlpool.Return, err
		case standby(err) && mayHaveMoved, errors.Is(err, errStrayed):
			mayHaveMoved = false
			b.pool.DiscardIdle()
			return sqlpool.Retry, err
		case stale(err) || cutShort(err) || errors.Is(err, sqlpool.ErrReplaced):
			return sqlpool.Retry, err
		default:
			return sqlpool.Discard, err
		}
	})
}

// findHome sets b.home from a connection that has never run USE.
func (b *Backend) findHome(ctx context.Context) error {
	if err := b.validate(); err != nil || b.home.Load() != nil {
		return err
	}
	strays := 0
	return b.search(ctx, 0, sqlpool.Return, func(conn *sql.Conn) error {
		s, err := b.surveyAndNote(ctx, conn)
		if err != nil {
			return err
		}
		if strays++; s.strayed && strays <= maxStrays {
			return errStrayed
		}
		b.home.CompareAndSwap(nil, &s.database)
		_, err = b.settle(conn, s)
		return err
	})
}

// surveyOwn finds out where a connection of b's own pool leads, once home is known.
func (b *Backend) surveyOwn(ctx context.Context, conn *sql.Conn) (*site, error) {
	s, err := b.surveyAndNote(ctx, conn)
	if err != nil {
		return nil, err
	}
	return b.settle(conn, s)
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

// borrow lends use a pooled connection to the primary. use may be run again on another.
func (b *Backend) borrow(ctx context.Context, use func(*sql.Conn, *site) error) error {
	if err := b.findHome(ctx); err != nil {
		return err
	}
	return b.search(ctx, 0, sqlpool.Return, func(conn *sql.Conn) error {
		s, err := b.locate(ctx, conn)
		if err != nil {
			return err
		}
		return use(conn, s)
	})
}

// locate is surveyOwn, in one cheap statement if nothing has changed.
func (b *Backend) locate(ctx context.Context, conn *sql.Conn) (*site, error) {
	if known := b.own.Load(); known.fresh() {
		var same sql.NullBool
		if err := conn.QueryRowContext(ctx, selectSQL(known.sameServerSQL)).Scan(&same); err != nil {
			return nil, err
		}
		if same.Bool {
			return known, b.admit(conn, known)
		}
	}
	return b.surveyOwn(ctx, conn)
}
