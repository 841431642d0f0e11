package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

func (r rig) holdEach(locker *advisory.Locker, names []string) []*advisory.Lock {
	locks := make([]*advisory.Lock, len(names))
	for i, name := range names {
		locks[i] = r.hold(locker, advisory.Name(name))
	}
	return locks
}

// waitingLocker returns a Locker on which n goroutines wait for names, which
// another process holds.
func (r rig) waitingLocker(holder *advisory.Locker, names []string, n int) *advisory.Locker {
	var (
		waiting atomic.Int64
		group   errgroup.Group
	)
	locker := r.locker(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Waiting {
			waiting.Add(1)
		}
	}))
	blocker := r.hold(holder, advisory.Name(names...))
	for g := range n {
		group.Go(func() error { return do(locker, names)(g) })
	}
	r.Cleanup(func() {
		r.must(blocker.Unlock())
		r.must(group.Wait())
	})
	testenv.Eventually(r, "the waiters", func() bool { return waiting.Load() == int64(n) })
	return locker
}

// Each ratio is of the large case's speed to the small one's: 1 is flat.
func BenchmarkGrowth(b *testing.B) {
	mine, _ := named("mine", 1)
	run(b, "held=3000", func(r rig) {
		names, _ := named("held", 3100)
		large, small := r.locker(), r.locker()
		r.holdEach(large, names[100:])
		r.holdEach(small, names[:100])
		race(r.B, 1, do(large, mine), rival{"held=100", do(small, mine)})
	})
	run(b, "waiting=10000", func(r rig) {
		names, _ := named("busy", 1010)
		large, small := r.waitingLocker(r.locker(), names[10:], 10000), r.waitingLocker(r.locker(), names[:10], 100)
		race(r.B, 1, do(large, mine), rival{"waiting=100", do(small, mine)})
	})
	run(b, "queue=10000", func(r rig) {
		locker := r.locker()
		long := 5 * *turnTime // or starting the goroutines would count
		var ratios []float64
		for range *turns {
			ratios = append(ratios, rate(r.B, 10000, long, do(locker, mine))/rate(r.B, 100, long, do(locker, mine)))
		}
		reportRatios(r.B, ratios, "x-queue=100")
	})
}

func memoryNow() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func heapGrowth(since runtime.MemStats) float64 {
	return float64(memoryNow().HeapAlloc) - float64(since.HeapAlloc)
}

func BenchmarkMemory(b *testing.B) {
	run(b, "held=3000", func(r rig) {
		locker := r.locker()
		names, _ := named("held", 3000)
		r.holdEach(locker, []string{"warm"})
		before := memoryNow()
		locks := r.holdEach(locker, names)
		report(r.B, heapGrowth(before)/float64(len(locks)), "B/lock")
		runtime.KeepAlive(locks)
	})
	run(b, "distinct=1000000", func(r rig) {
		locker := r.locker()
		var last atomic.Int64
		fresh := func(int) error { return locker.Do(ctx, advisory.Key(keys.Int64(last.Add(1))), nothing) }
		rate(r.B, 64, *turnTime, fresh)
		before, first := memoryNow(), last.Load()
		for last.Load() < first+1_000_000 {
			rate(r.B, 64, *turnTime, fresh)
		}
		report(r.B, heapGrowth(before), "B-grown")
	})
	for _, goroutines := range []int{1, 64} {
		run(b, fmt.Sprint("allocations,goroutines=", goroutines), func(r rig) {
			names, keys := named("account", goroutines)
			perCycle := func(c cycle) float64 {
				var cycles atomic.Int64
				rate(r.B, goroutines, *turnTime, c)
				before := memoryNow()
				rate(r.B, goroutines, *turnTime, func(g int) error { cycles.Add(1); return c(g) })
				return float64(memoryNow().Mallocs-before.Mallocs) / float64(cycles.Load())
			}
			report(r.B, perCycle(do(r.locker(), names)), "allocs/cycle")
			report(r.B, perCycle(tuned(r, r.dedicated(goroutines), keys, lockSQL, unlockSQL).cycle), "tuned-allocs/cycle")
		})
	}
}

// The baseline is a try on a pooled connection that has idled for as long.
func BenchmarkFirstLockAfterIdling(b *testing.B) {
	run(b, "goroutines=1", func(r rig) {
		db, plain := r.pool(), r.pool()
		locker := r.lockerOn(db)
		var cold, warm, ratios []float64
		timedLock := func() float64 {
			began := time.Now()
			lock := r.hold(locker, advisory.Name("job"))
			took := time.Since(began)
			r.must(lock.Unlock())
			return micros(took)
		}
		for turn := range *turns + 1 {
			began := time.Now()
			_, err := plain.ExecContext(ctx, `SELECT pg_try_advisory_xact_lock($1)`, 1)
			r.must(err)
			theirs, ours := micros(time.Since(began)), timedLock()
			if turn > 0 { // the first also logs in
				cold, warm, ratios = append(cold, ours), append(warm, timedLock()), append(ratios, theirs/ours)
			}
			testenv.Eventually(r, "the Locker to go idle", func() bool { return db.Stats().InUse == 0 })
		}
		report(r.B, percentile(cold, 50), "cold-µs")
		report(r.B, percentile(warm, 50), "warm-µs")
		reportRatios(r.B, ratios, "x-plain")
	})
}

func BenchmarkServerCost(b *testing.B) {
	measure := func(name string, load func(direct, proxied rig)) {
		run(b, name, func(r rig) {
			const window = 3 * time.Second
			proxy, proxied := testenv.StartProxy(r, r.dsn), r
			proxied.dsn = proxy.DSN()
			load(r, proxied)
			time.Sleep(window) // until the waits have settled into their pace
			before := proxy.RoundTrips()
			time.Sleep(window)
			report(r.B, float64(proxy.RoundTrips()-before)/window.Seconds(), "round-trips/s")
		})
	}
	names, _ := named("job", 1000)
	measure("idle-holder,keys=1000", func(_, r rig) { r.holdEach(r.locker(), names) })
	measure("waiters=1000,keys=1", func(direct, r rig) { r.waitingLocker(direct.locker(), names[:1], 1000) })
	measure("waiters=1000,keys=1000", func(direct, r rig) { r.waitingLocker(direct.locker(), names, 1000) })
}
