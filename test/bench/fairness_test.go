package bench

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

var window = flag.Duration("window", 6*time.Second, "how long each case of BenchmarkFairness runs")

// callersPerKey gives each holder a successor in its own process, which is the harder case for the others.
const callersPerKey = 2

// BenchmarkFairness has every process take every key over and over. A process
// is a Locker with a pool of its own. In perfect turns, a wait lasts one hold
// for each other caller. A starved caller shows as a wait of the whole window.
func BenchmarkFairness(b *testing.B) {
	for _, hold := range []time.Duration{2 * time.Millisecond, 200 * time.Millisecond} {
		for _, keys := range []int{1, 8, 64, 1000} {
			for _, processes := range []int{2, 4, 8} {
				onEachDriver(b, fmt.Sprintf("hold=%v,keys=%d,processes=%d", hold, keys, processes), func(r rig) {
					r.reportFairness(r.contend(processes, keys, hold), hold)
				})
			}
		}
	}
}

// luck is what one caller got.
type luck struct {
	grants      int
	longestWait time.Duration
}

// contend returns the luck of each caller of each process.
func (r rig) contend(processes, keys int, hold time.Duration) [][]luck {
	names, _ := named("busy", keys)
	lockers, lucks := make([]*advisory.Locker, processes), make([][]luck, processes)
	for p := range lockers {
		lockers[p], lucks[p] = r.locker(), make([]luck, keys*callersPerKey)
		r.must(lockers[p].Ping(ctx))
	}
	running, stop := context.WithCancel(ctx) // a deadline would change how the last calls wait
	defer stop()
	var callers sync.WaitGroup
	for k, name := range names {
		for c := range processes * callersPerKey {
			p, locker := c%processes, lockers[c%processes]
			callers.Go(func() {
				for l := &lucks[p][k*callersPerKey+c/processes]; running.Err() == nil; {
					began := time.Now()
					lock, err := locker.Lock(running, advisory.Name(name))
					if l.longestWait = max(l.longestWait, time.Since(began)); err == nil {
						l.grants++
						time.Sleep(hold)
						err = lock.Unlock()
					}
					if err != nil && running.Err() == nil {
						r.Error(err)
						return
					}
				}
			})
		}
	}
	time.Sleep(*window)
	stop()
	callers.Wait()
	return lucks
}

func (r rig) reportFairness(lucks [][]luck, hold time.Duration) {
	var waits []float64
	grants, total := make([]float64, len(lucks)), 0.0
	for p, ofProcess := range lucks {
		for _, l := range ofProcess {
			waits = append(waits, l.longestWait.Seconds())
			grants[p] += float64(l.grants)
		}
		total += grants[p]
	}
	report(r.B, slices.Max(waits), "longest-wait-s")
	report(r.B, percentile(waits, 50), "typical-longest-s")
	report(r.B, 100*total*hold.Seconds()/window.Seconds()/float64(len(lucks[0])/callersPerKey), "keys-used-%")
	for p, n := range grants {
		report(r.B, 100*n/total, fmt.Sprintf("share%d-%%", p+1))
	}
}
