package memory_test

import (
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func TestOnlyAnEndWithoutAReleaseIsADeath(t *testing.T) {
	// Each holds key 1, and returns what ends that.
	for name, c := range map[string]struct {
		dies bool
		hold func(f fixture) (end func())
	}{
		"Drop": {true, func(f fixture) func() {
			f.Key(keys.Int64(1)).Hold()
			return func() { f.Key(keys.Int64(1)).Drop(f) }
		}},
		"Terminate": {true, func(f fixture) func() {
			pid, _ := f.connect(exclusive(1)).PID()
			return func() { f.Terminate(pid) }
		}},
		"an expired lease": {true, func(f fixture) func() {
			c, err := f.Connect(f.Context(), time.Second)
			f.must(err)
			f.try(c, exclusive(1))
			return func() { time.Sleep(2 * time.Second) }
		}},
		"a destroyed connection": {true, func(f fixture) func() {
			conn, _ := f.lockConn(f.openDB(), exclusive(1))
			return func() { f.wantErr(conn.Raw(func(any) error { return driver.ErrBadConn }), driver.ErrBadConn) }
		}},
		"Close": {false, func(f fixture) func() {
			c := f.connect(exclusive(1))
			return func() { f.must(c.Close()) }
		}},
		"a commit":   {false, func(f fixture) func() { return f.ending(f.begin(f.openDB(), exclusive(1)), (*sql.Tx).Commit) }},
		"a rollback": {false, func(f fixture) func() { return f.ending(f.begin(f.openDB(), exclusive(1)), (*sql.Tx).Rollback) }},
		"an unlock": {false, func(f fixture) func() {
			_, unlock := f.lockConn(f.openDB(), exclusive(1))
			return func() { f.must(unlock(f.Context())) }
		}},
		"the release of a Hold": {false, func(f fixture) func() { return f.Key(keys.Int64(1)).Hold() }},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				end, heir := c.hold(f), f.connect()
				seen, err := heir.Inspect([]keys.Key{keys.Int64(1)})
				f.must(err)
				end()
				f.wantTable("")
				died, err := heir.Died(seen)
				f.must(err)
				if len(seen) != 1 || (len(died) == 1) != c.dies {
					f.Errorf("Died(%+v) = %v, want a death: %t", seen, died, c.dies)
				}
			})
		})
	}
}

func (f fixture) ending(tx *sql.Tx, end func(*sql.Tx) error) func() {
	return func() { f.must(end(tx)) }
}

func (f fixture) lockConn(db *sql.DB, locks ...backend.Lock) (*sql.Conn, backend.Unlock) {
	f.Helper()
	conn, err := db.Conn(f.Context())
	f.must(err)
	f.Cleanup(func() { conn.Close() })
	unlock, granted, err := f.LockConn(f.Context(), conn, locks, backend.ConnOptions{})
	if !granted {
		f.Fatalf("LockConn = false, %v", err)
	}
	return conn, unlock
}
