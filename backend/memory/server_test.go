package memory_test

import (
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func TestFailoverLeavesOpenWorkOnTheOldPrimary(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		old, tx := f.connect(exclusive(1)), f.begin(db, exclusive(2))
		f.must(f.begin(db).Commit()) // an idle connection
		f.Failover()
		f.wantTable("")

		f.wantErr(<-f.lockTx(tx, 0, exclusive(1)), backend.ErrBusy)
		f.must(old.Renew())
		f.must(f.begin(db, exclusive(1), exclusive(2)).Commit())
		promoted := f.connect().Origin().Server
		f.wantErr(f.GuardTx(f.Context(), tx, []backend.Lock{shared(3)}, promoted, day), backend.ErrLost)
		f.must(tx.Rollback())
	})
}

func TestControlsReachBothPrimaries(t *testing.T) {
	inBubble(t, func(f fixture) {
		old, control := f.connect(exclusive(1)), f.Key(keys.Int64(1))
		oldTx := f.begin(f.openDB(), exclusive(2))
		f.Failover()
		var leak recorder
		f.AssertFree(&leak)
		if !strings.Contains(leak.failure, "key 2") || strings.Contains(leak.failure, "key 1") {
			f.Errorf("AssertFree said %q, want it to name the open transaction's lock alone", leak.failure)
		}
		f.must(oldTx.Commit())

		control.Hold()
		tx := f.begin(f.openDB())
		waiting := f.lockTx(tx, day, exclusive(1))
		control.WaitQueued(f, 1)
		control.Drop(f)
		f.must(<-waiting)
		f.wantErr(old.Renew(), backend.ErrLost)
		f.must(tx.Commit())
		f.AssertFree(f)
	})
}
