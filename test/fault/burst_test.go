package fault

import (
	"context"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func liveBytes() int {
	runtime.GC()
	runtime.GC() // the second frees the stacks of goroutines that have ended
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

// burstOnSlot sends callers at a full Slot, all at once, from a Locker whose
// other lock has a short lease. It returns the bytes that each took while it waited.
func (s *site) burstOnSlot(size, callers int) (bytesEach int) {
	rival := s.client(s.dsn)
	var taken []*advisory.Lock
	for range size {
		lock, err := rival.TryLock(s.Context(), advisory.Slot("exports", size))
		s.must(err)
		taken = append(taken, lock)
	}
	var waiting waitCount
	c := s.client(s.dsn, withShortLease, waiting.option())
	unrelated := s.take(c, viaLock, key(bystander))

	var burst errgroup.Group
	before, began := liveBytes(), time.Now()
	for range callers {
		burst.Go(func() error {
			return c.Do(s.Context(), advisory.Slot("exports", size), func(context.Context) error { return nil })
		})
	}
	s.awaitWaiting(&waiting, callers)
	queued := time.Since(began)
	bytesEach = (liveBytes() - before) / callers

	began = time.Now()
	s.must(advisory.UnlockAll(taken...))
	s.must(receive(s, "every caller's turn", async(burst.Wait), testenv.Timeout))
	s.wantKept(unrelated)
	s.Logf("%d callers of %d slots queued in %v, took %d bytes each, and were served in %v", callers, size, queued, bytesEach, time.Since(began))
	return bytesEach
}

// It is not parallel, because it weighs the whole process.
func TestLoadOfWaitersCostsTheSameWhateverTheSlotsSize(t *testing.T) {
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		s := newSite(t, driver, testenv.BorrowDatabase(t))
		callers := 3000 * *scale
		small, large := s.burstOnSlot(4, callers), s.burstOnSlot(1000, callers)
		// A goroutine's stack is most of it, and comes in powers of two.
		if large > 2*small+1000 || large > 20_000 {
			s.Errorf("a waiter takes %d bytes for 1,000 slots, and %d for 4", large, small)
		}
	})
}
