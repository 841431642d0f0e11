package advisory_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/keys/fnv"
)

func TestSlotFillsEverySlotAndNoMore(t *testing.T) {
	inWorld(t, func(w world) {
		lockers := []*advisory.Locker{w.process(), w.process(), w.process()}
		const n = 7
		var slots []int
		for i := range n {
			lock, err := lockers[i%3].TryLock(w.ctx, advisory.Slot("pool", n))
			w.must(err)
			slot, _ := advisory.SlotOf(lock.Context())
			if want := "pool#" + string(rune('0'+slot)); lock.Name() != want || !w.held(lockers[0], want) {
				w.Errorf("slot %d is the lock %q", slot, lock.Name())
			}
			slots = append(slots, slot)
		}
		if slices.Sort(slots); !slices.Equal(slots, []int{0, 1, 2, 3, 4, 5, 6}) {
			w.Errorf("the slots are %v", slots)
		}
		for _, locker := range lockers {
			w.wantIs(locker.TryDo(w.ctx, advisory.Slot("pool", n), nothing), advisory.ErrBusy)
			w.wantIs(locker.Do(w.ctx, advisory.Slot("pool", n).Within(time.Second), nothing), advisory.ErrBusy)
		}
		if _, ok := advisory.SlotOf(w.ctx); ok {
			w.Error("a plain context has a slot")
		}
	})
}

func TestSlotsDifferByNumberAndDeriver(t *testing.T) {
	inWorld(t, func(w world) {
		locker := w.process()
		for want, r := range map[keys.Key]advisory.Request{
			fnv.Key64a("pool#0"):   advisory.Slot("pool", 1),
			crc.Unsigned("pool#0"): advisory.Slot("pool", 1).DerivedBy(crc.Unsigned),
		} {
			if got := w.lock(locker, r).Key(); got != want {
				w.Errorf("got key %v, want %v", got, want)
			}
		}
		if got := w.lock(locker, advisory.Slot("pool", 2)).Name(); got != "pool#1" {
			w.Errorf("the larger Slot gave %q", got)
		}
	})
}

func TestSlotWaiterIsWokenAtOnceByALocalRelease(t *testing.T) {
	inWorld(t, func(w world) {
		locker, pool := w.process(), advisory.Slot("pool", 3)
		locks := []*advisory.Lock{w.lock(locker, pool), w.lock(locker, pool), w.lock(locker, pool)}
		var got int
		done := start(func() error {
			return locker.Do(w.ctx, pool, func(ctx context.Context) error {
				got, _ = advisory.SlotOf(ctx)
				return nil
			})
		})
		time.Sleep(time.Minute)
		released := time.Now()
		w.must(locks[1].Unlock())
		w.must(<-done)
		if want, _ := advisory.SlotOf(locks[1].Context()); got != want || time.Since(released) != 0 {
			w.Errorf("the waiter got slot %d after %v, want %d at once", got, time.Since(released), want)
		}
	})
}

func TestNestedSlotsDeadlockOnlyWhenTheCallerHasThemAll(t *testing.T) {
	inWorld(t, func(w world) {
		locker, pool := w.process(), advisory.Slot("pool", 2)
		w.must(locker.Do(w.ctx, pool, func(ctx context.Context) error {
			return locker.Do(ctx, pool, func(ctx context.Context) error {
				w.wantIs(locker.Do(ctx, pool, nothing), advisory.ErrDeadlock)
				return nil
			})
		}))
	})
}

func TestTryEachKeepsWhatIsFree(t *testing.T) {
	inWorld(t, func(w world) {
		locker := w.process(advisory.WithMaxLocks(5))
		defer w.fake.Name("b").Hold()()
		mine := w.lock(locker, advisory.Name("c"))
		locks, err := locker.TryEach(w.ctx, advisory.Name("a", "b", "c", "d", "a"))
		w.must(err)
		var names []string
		for _, lock := range locks {
			names = append(names, lock.Name())
		}
		if slices.Sort(names); !slices.Equal(names, []string{"a", "d"}) {
			w.Fatalf("kept %v, want a and d", names)
		}

		w.must(locks[0].Unlock())
		if w.held(locker, locks[0].Name()) || !w.held(locker, locks[1].Name()) {
			w.Error("the locks are not released one by one")
		}
		_, err = locker.TryEach(w.ctx, advisory.Name("e", "f", "g", "h"))
		w.wantIs(err, advisory.ErrLimit)
		w.must(advisory.UnlockAll(append(locks, nil, mine, mine)...))
		w.fake.AssertFree(w)
	})
}

func TestHoldAtLeastOutlastsAShortJob(t *testing.T) {
	inWorld(t, func(w world) {
		locker, late := w.process(), w.process()
		job, began := advisory.Name("cron").HoldAtLeast(5*time.Second), time.Now()
		w.must(locker.TryDo(w.ctx, job, func(context.Context) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}))
		if took := time.Since(began); took != 50*time.Millisecond {
			w.Errorf("Do took %v", took)
		}
		time.Sleep(time.Second)
		w.wantIs(late.TryDo(w.ctx, job, nothing), advisory.ErrBusy)
		w.wantIs(locker.TryDo(w.ctx, job, nothing), advisory.ErrBusy)

		w.must(locker.Close())
		if took := time.Since(began); took != 5*time.Second {
			w.Errorf("Close freed the lock after %v, want 5s", took)
		}
		w.must(late.TryDo(w.ctx, job, func(context.Context) error {
			time.Sleep(6 * time.Second)
			return nil
		}))
		if w.held(late, "cron") {
			w.Error("a job longer than the minimum still holds its lock")
		}
	})
}

func TestLeadCampaignsAgainAfterALossOrAFailure(t *testing.T) {
	inWorld(t, func(w world) {
		terms, resigned := 0, errors.New("resigned")
		w.fake.FailNext(errors.New("the server is starting up"))
		err := w.process().Lead(w.ctx, advisory.Name("leader"), func(ctx context.Context) error {
			if terms++; terms == 3 {
				return resigned
			}
			w.fake.Name("leader").Drop(w)
			<-ctx.Done()
			return ctx.Err()
		})
		if err != resigned || terms != 3 {
			w.Errorf("Lead ended with %v after %d terms", err, terms)
		}
		w.fake.AssertFree(w)
	})
}

func TestLeadEndsWithItsContextOrItsLocker(t *testing.T) {
	inWorld(t, func(w world) {
		lead := func(ctx context.Context, locker *advisory.Locker) <-chan error {
			return start(func() error {
				return locker.Lead(ctx, advisory.Name("leader"), func(ctx context.Context) error {
					<-ctx.Done()
					return nil
				})
			})
		}
		ctx, cancel := context.WithCancel(w.ctx)
		leader, follower := lead(ctx, w.process()), lead(ctx, w.process())
		cancel()
		w.wantIs(<-leader, context.Canceled)
		w.wantIs(<-follower, context.Canceled)

		locker := w.process()
		leader, follower = lead(w.ctx, locker), lead(w.ctx, locker)
		w.must(locker.Close())
		w.wantIs(<-leader, advisory.ErrClosed)
		w.wantIs(<-follower, advisory.ErrClosed)
		synctest.Wait()
		w.fake.AssertFree(w)
	})
}
