package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys/fnv"
	"github.com/lockkit/lockkit/test/testenv"
)

// ctx cannot be cancelled, which spares the baselines a goroutine per statement on lib/pq.
var ctx = context.Background()

// rig is one benchmark's database, through one driver.
type rig struct {
	*testing.B
	driver, dsn string
}

func run(b *testing.B, name string, bench func(r rig)) {
	for _, driver := range testenv.Drivers {
		b.Run(name+"/"+driver, func(b *testing.B) { bench(rig{b, driver, pgtest.DSN(b)}) })
	}
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) pool() *sql.DB {
	db := testenv.Open(r, r.driver, r.dsn)
	db.SetMaxIdleConns(1000)
	return db
}

func (r rig) locker(opts ...advisory.Option) *advisory.Locker { return r.lockerOn(r.pool(), opts...) }

func (r rig) lockerOn(db *sql.DB, opts ...advisory.Option) *advisory.Locker {
	locker, err := advisory.New(sqlbackend.New(db), opts...)
	r.must(err)
	r.Cleanup(func() { r.must(locker.Close()) })
	return locker
}

func (r rig) hold(locker *advisory.Locker, request advisory.Request) *advisory.Lock {
	lock, err := locker.Lock(ctx, request)
	r.must(err)
	return lock
}

// dedicated returns a connection for each of n goroutines.
func (r rig) dedicated(n int) []*sql.Conn {
	db, conns := r.pool(), make([]*sql.Conn, n)
	for i := range conns {
		conn, err := db.Conn(ctx)
		r.must(err)
		r.Cleanup(func() { conn.Close() })
		conns[i] = conn
	}
	return conns
}

// tuned runs statements in turn, prepared, on a connection for each goroutine.
func tuned[Arg int64 | string](r rig, conns []*sql.Conn, args []Arg, statements ...string) rival {
	prepared := make([][]*sql.Stmt, len(conns))
	for g, conn := range conns {
		for _, statement := range statements {
			stmt, err := conn.PrepareContext(ctx, statement)
			r.must(err)
			prepared[g] = append(prepared[g], stmt)
		}
	}
	return rival{"tuned", func(g int) error {
		for _, stmt := range prepared[g] {
			if _, err := stmt.ExecContext(ctx, args[g%len(args)]); err != nil {
				return err
			}
		}
		return nil
	}}
}

// usual is tuned without the preparing.
func usual(conns []*sql.Conn, keys []int64, statements ...string) rival {
	return rival{"usual", func(g int) error {
		for _, statement := range statements {
			if _, err := conns[g].ExecContext(ctx, statement, keys[g%len(keys)]); err != nil {
				return err
			}
		}
		return nil
	}}
}

const (
	lockSQL   = `SELECT pg_advisory_lock($1)`
	unlockSQL = `SELECT pg_advisory_unlock($1)`
)

func named(prefix string, n int) (names []string, keys []int64) {
	for i := range n {
		name := fmt.Sprint(prefix, ":", i)
		key, _ := fnv.Key64a(name).Int64()
		names, keys = append(names, name), append(keys, key)
	}
	return names, keys
}

func do(locker *advisory.Locker, names []string) cycle {
	return func(g int) error { return locker.Do(ctx, advisory.Name(names[g%len(names)]), nothing) }
}

func nothing(context.Context) error { return nil }

func wantBusy(err error) error {
	if errors.Is(err, advisory.ErrBusy) {
		return nil
	}
	return errors.Join(errors.New("the lock was not reported busy"), err)
}
