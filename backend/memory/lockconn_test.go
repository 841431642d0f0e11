package memory_test

import (
	"database/sql/driver"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

func TestAConnectionAndItsTransactionAreOneOwner(t *testing.T) {
	inBubble(t, func(f fixture) {
		conn, unlock := f.lockConn(f.openDB(), exclusive(1))
		tx, err := conn.BeginTx(f.Context(), nil)
		f.must(err)
		f.must(<-f.lockTx(tx, 0, exclusive(1), shared(2)))
		f.wantTable("1X@1 2S@1")
		_, _, err = f.LockConn(f.Context(), conn, exclusives(3, 1), backend.ConnOptions{})
		f.wantErr(err, backend.ErrInvalid)
		f.must(tx.Commit())
		f.wantTable("1X@1")
		f.must(unlock(f.Context()))
		f.wantTable("")
		f.wantErr(unlock(f.Context()), backend.ErrNotHeld)
	})
}

func TestControlsSeeConnectionLocks(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		conn, unlock := f.lockConn(db, exclusive(1))
		var leak recorder
		f.AssertFree(&leak)
		if !strings.Contains(leak.failure, "key 1, exclusive") {
			f.Errorf("AssertFree said %q, want it to name the lock", leak.failure)
		}
		f.Key(keys.Int64(1)).Drop(f)
		_, err := conn.ExecContext(f.Context(), "SELECT 1")
		f.wantState(err, "57P01")
		f.wantErr(unlock(f.Context()), backend.ErrLost)
		f.wantErr(conn.PingContext(f.Context()), driver.ErrBadConn)
		f.must(db.PingContext(f.Context()))
	})
}

func TestUnlockOfAConnectionBackInItsPoolEndsIt(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		conn, unlock := f.lockConn(db, exclusive(1))
		f.must(conn.Close())
		f.wantTable("1X@1")
		f.wantErr(unlock(f.Context()), backend.ErrLost)
		f.wantTable("")
		f.must(f.begin(db, exclusive(1)).Commit())
	})
}

func TestOnlyTheStubsTakeAStrangersConnection(t *testing.T) {
	inBubble(t, func(f fixture) {
		conn, _ := f.lockConn(f.openDB(), exclusive(2))
		lock := func(b *memory.Backend) error {
			return <-background(func() (bool, error) {
				_, granted, err := b.LockConn(f.Context(), conn, exclusives(1, 1), backend.ConnOptions{})
				return granted, err
			})
		}
		f.must(lock(memory.Always()))
		f.wantErr(lock(memory.Never()), backend.ErrBusy)
		f.wantErr(lock(memory.New()), backend.ErrInvalid)
	})
}
