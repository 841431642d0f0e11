package bench

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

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
	// lockerDSN, unless empty, replaces dsn for the Locker's own connections.
	lockerDSN string
}

func onEachDriver(b *testing.B, name string, bench func(r rig)) {
	for _, driver := range testenv.Drivers {
		b.Run(name+"/"+driver, func(b *testing.B) { bench(rig{B: b, driver: driver, dsn: pgtest.DSN(b)}) })
	}
}

// settings are the surroundings in which each comparison is made.
var settings = []struct {
	name    string
	arrange func(*rig)
}{
	{"direct", func(*rig) {}},
	// Hand-written session locks are safe only in session mode.
	{"pooler", func(r *rig) {
		r.lockerDSN = testenv.StartPgBouncer(r, r.dsn, testenv.TransactionMode)
		r.dsn = testenv.StartPgBouncer(r, r.dsn, testenv.SessionMode, "default_pool_size=300", "max_client_conn=300")
	}},
	{"delay", func(r *rig) {
		proxy := testenv.StartProxy(r, r.dsn)
		proxy.SetDelay(time.Millisecond)
		r.dsn = proxy.DSN()
	}},
	{"crowded", func(r *rig) {
		_, err := r.dedicated(1)[0].ExecContext(ctx, `SELECT pg_advisory_lock(0, k) FROM generate_series(1, 5000) AS k`)
		r.must(err)
	}},
}

// run makes the benchmarks setting/name/driver.
func run(b *testing.B, name string, bench func(r rig)) {
	for _, setting := range settings {
		onEachDriver(b, setting.name+"/"+name, func(r rig) {
			setting.arrange(&r)
			bench(r)
		})
	}
}

type workload struct{ goroutines, keys int }

func (w workload) String() string { return fmt.Sprintf("goroutines=%d,keys=%d", w.goroutines, w.keys) }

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

func (r rig) locker() *advisory.Locker {
	r.dsn = cmp.Or(r.lockerDSN, r.dsn)
	return r.lockerOn(r.pool())
}

func (r rig) lockerOn(db *sql.DB) *advisory.Locker {
	locker, err := advisory.New(sqlbackend.New(db))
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
