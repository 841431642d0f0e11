package memory_test

import (
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The rules are those in the documentation of package backend.

func TestRule1ReaderYieldsToQueuedWriter(t *testing.T) {
	inBubble(t, func(f fixture) {
		reader := f.connect(shared(1))
		wait(f.connect(), exclusive(1), day)
		if f.try(f.connect(), shared(1)) {
			f.Error("a new reader passed a queued writer")
		}
		if f.try(reader, exclusive(1)) {
			f.Error("a holder's try in the other mode passed a queued writer")
		}
		f.wantTable("1S@1 1X?2")
	})
}

func TestRule2HolderGoesAhead(t *testing.T) {
	inBubble(t, func(f fixture) {
		upgrader, other := f.connect(shared(1)), f.connect(shared(1))
		wait(f.connect(), exclusive(1), day)
		upgrade := wait(upgrader, exclusive(1), day)
		f.wantTable("1S@1 1S@2 1X?1 1X?3")
		f.release(other, shared(1))
		f.must(<-upgrade)
		f.release(upgrader, shared(1))
		f.must(<-wait(upgrader, shared(1), day))
		f.wantTable("1X@1 1S@1 1X?3")
	})
}

func TestRule3WakesInOrder(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder := f.connect(exclusive(1))
		wait(f.connect(), shared(1), day)
		wait(f.connect(), shared(1), day)
		writer := wait(f.connect(), exclusive(1), time.Hour)
		wait(f.connect(), shared(1), day)
		f.release(holder, exclusive(1))
		f.wantTable("1S@2 1S@3 1X?4 1S?5")
		f.wantErr(<-writer, backend.ErrBusy)
		f.wantTable("1S@2 1S@3 1S@5")
	})
}

func TestRule4VictimKeepsItsLocks(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.SetDeadlockTimeout(time.Minute)
		a, b, c := f.connect(exclusive(1)), f.connect(exclusive(2)), f.connect(exclusive(3))
		wait(a, exclusive(2), day)
		wait(b, exclusive(3), day)
		time.Sleep(time.Hour) // Both have had their one look.
		start := time.Now()
		f.wantErr(<-wait(c, exclusive(1), day), backend.ErrDeadlock)
		if took := time.Since(start); took != time.Minute || c.Limits().DeadlockTimeout != time.Minute {
			f.Errorf("found after %v with limits %v, want a minute", took, c.Limits())
		}
		f.wantTable("1X@1 2X@2 2X?1 3X@3 3X?2")
	})
}

func TestRule4BystanderIsNoVictim(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, b := f.connect(shared(1)), f.connect(exclusive(2))
		wait(a, exclusive(2), day)
		time.Sleep(time.Hour)
		bystander := wait(f.connect(), shared(2), time.Hour)
		time.Sleep(time.Millisecond)
		f.wantErr(<-wait(b, exclusive(1), day), backend.ErrDeadlock)
		f.wantErr(<-bystander, backend.ErrBusy)
	})
}

func TestRule4QueueIsReordered(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, b, c := f.connect(shared(1)), f.connect(), f.connect(exclusive(2))
		wait(b, exclusive(1), day)
		reader := wait(c, shared(1), day)
		wait(a, exclusive(2), day)
		f.wantTable("1S@1 1X?2 1S?3 2X@3 2X?1")
		f.must(<-reader)
		time.Sleep(time.Hour)
		f.wantTable("1S@1 1S@3 1X?2 2X@3 2X?1")
	})
}

// Two cycles share one remedy. PostgreSQL meets the earlier holder's first, and
// so leaves the queue of key 2 alone.
func TestRule4SearchTakesHoldersInOrder(t *testing.T) {
	inBubble(t, func(f fixture) {
		late, early, closer := f.connect(), f.connect(shared(1)), f.connect(shared(2))
		f.try(late, shared(1))
		wait(early, exclusive(2), day)
		wait(late, shared(2), day)
		wait(f.connect(), exclusive(1), day)
		time.Sleep(time.Hour)
		f.must(<-wait(closer, shared(1), day))
		f.wantTable("1S@2 1S@1 1S@3 1X?4 2S@3 2X?2 2S?1")
	})
}

func TestRule4SecondUpgradeFailsAtOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, b := f.connect(shared(1)), f.connect(shared(1))
		start := time.Now()
		wait(a, exclusive(1), day)
		f.wantErr(<-wait(b, exclusive(1), day), backend.ErrDeadlock)
		if took := time.Since(start); took != 0 {
			f.Errorf("took %v", took)
		}
		f.wantTable("1S@1 1S@2 1X?1")
	})
}

func TestFullTable(t *testing.T) {
	inBubble(t, func(f fixture) {
		filler := f.connect(exclusives(10, 6398)...)
		c := f.connect(exclusive(1))
		granted := make([]bool, 3)
		f.wantErr(c.Apply([]backend.Lock{exclusive(1)}, exclusives(2, 3), granted), backend.ErrLimit)
		tx := f.begin(f.openDB(), exclusive(5))
		f.wantErr(<-f.lockTx(tx, day, exclusives(6, 2)...), backend.ErrLimit)
		f.must(exec(tx, "SELECT 1"))
		f.must(filler.Close())
		f.wantTable("5X@3")
	})
}
