package bench

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	"github.com/lockkit/lockkit/conformance/mysqltest"
)

const (
	getLockSQL     = `SELECT GET_LOCK(?, 60)`
	releaseLockSQL = `SELECT RELEASE_LOCK(?)`
)

// runMySQL uses whichever of MySQL and MariaDB package mysqltest finds.
func runMySQL(b *testing.B, name string, bench func(r rig, db *sql.DB, locker *advisory.Locker)) {
	b.Run(name, func(b *testing.B) {
		r := rig{B: b, driver: "mysql", dsn: mysqltest.DSN(b)}
		db := r.pool()
		locker, err := advisory.New(mysqlbackend.New(db))
		r.must(err)
		r.Cleanup(func() { r.must(locker.Close()) })
		bench(r, db, locker)
	})
}

func BenchmarkMySQLDo(b *testing.B) {
	for _, w := range []workload{{1, 1}, {64, 64}, {64, 1}} {
		runMySQL(b, w.String(), func(r rig, _ *sql.DB, locker *advisory.Locker) {
			names, _ := named("job", w.keys)
			race(r.B, w.goroutines, do(locker, names), tuned(r, r.dedicated(w.goroutines), names, getLockSQL, releaseLockSQL))
		})
	}
}

// The baseline borrows a connection, and wraps a transaction in GET_LOCK and RELEASE_LOCK.
func BenchmarkMySQLDoTx(b *testing.B) {
	for _, w := range []workload{{1, 1}, {8, 8}, {8, 1}} {
		runMySQL(b, w.String(), func(r rig, db *sql.DB, locker *advisory.Locker) {
			names, _ := named("account", w.keys)
			work := func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, `DO 1`)
				return err
			}
			byHand := func(exec func(conn *sql.Conn, function, name, more string) error) cycle {
				return func(g int) error {
					conn, err := db.Conn(ctx)
					if err != nil {
						return err
					}
					defer conn.Close()
					if err := exec(conn, "GET_LOCK", names[g%w.keys], ", 60"); err != nil {
						return err
					}
					tx, err := conn.BeginTx(ctx, nil)
					if err == nil {
						err = errors.Join(work(ctx, tx), tx.Commit())
					}
					return errors.Join(err, exec(conn, "RELEASE_LOCK", names[g%w.keys], ""))
				}
			}
			race(r.B, w.goroutines, func(g int) error { return locker.DoTx(ctx, db, advisory.Name(names[g%w.keys]), work) },
				rival{"usual", byHand(func(conn *sql.Conn, function, name, more string) error {
					return conn.QueryRowContext(ctx, "SELECT "+function+"(?"+more+")", name).Scan(new(int))
				})},
				rival{"literal", byHand(func(conn *sql.Conn, function, name, more string) error {
					return conn.QueryRowContext(ctx, "SELECT "+function+"('"+name+"'"+more+")").Scan(new(int))
				})})
		})
	}
}
