package bench

import (
	"cmp"
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	turns    = flag.Int("turns", 9, "how often each contender is timed")
	turnTime = flag.Duration("turn", 200*time.Millisecond, "how long each contender is timed for")
)

// cycle is one unit of work by goroutine g.
type cycle func(g int) error

// rival is a baseline that lockkit is compared with.
type rival struct {
	name  string
	cycle cycle
}

// rate runs c on each goroutine for d, and returns cycles a second.
func rate(b *testing.B, goroutines int, d time.Duration, c cycle) float64 {
	var (
		stop  atomic.Bool
		total atomic.Int64
		group sync.WaitGroup
	)
	began := time.Now()
	for g := range goroutines {
		group.Go(func() {
			done := int64(0)
			for ; done == 0 || !stop.Load(); done++ {
				if err := c(g); err != nil {
					b.Error(err)
					break
				}
			}
			total.Add(done)
		})
	}
	time.Sleep(d)
	stop.Store(true)
	group.Wait()
	return float64(total.Load()) / time.Since(began).Seconds()
}

// race compares how many cycles goroutines get through, flat out.
func race(b *testing.B, goroutines int, ours cycle, rivals ...rival) {
	compare(b, ours, rivals, func(c cycle) float64 {
		// However slow each cycle is, the Locker must see a stream of calls, and keep its connection.
		for range 20 {
			if err := c(0); err != nil {
				b.Fatal(err)
			}
		}
		rate(b, goroutines, *turnTime/5, c) // warm up
		return rate(b, goroutines, *turnTime, c)
	})
}

// stroll compares the speed of single cycles, ten a second at most.
func stroll(b *testing.B, ours cycle, rivals ...rival) {
	compare(b, ours, rivals, func(c cycle) float64 {
		speeds := make([]float64, 3)
		for i := range speeds {
			time.Sleep(100 * time.Millisecond)
			began := time.Now()
			if err := c(0); err != nil {
				b.Fatal(err)
			}
			speeds[i] = 1 / time.Since(began).Seconds()
		}
		return percentile(speeds, 50)
	})
}

// compare takes each contender's speed in turn, and reports ours as a multiple
// of the fastest rival's, and of each rival's if there are several.
func compare(b *testing.B, ours cycle, rivals []rival, speedOf func(cycle) float64) {
	var speeds []float64
	ratios := make([][]float64, len(rivals))
	for turn := range *turns {
		speeds = append(speeds, speedOf(ours))
		for i, r := range rivals {
			ratios[i] = append(ratios[i], speeds[turn]/speedOf(r.cycle))
		}
	}
	report(b, percentile(speeds, 50), "cycles/s")
	toBest := slices.MinFunc(ratios, func(x, y []float64) int { return cmp.Compare(percentile(x, 50), percentile(y, 50)) })
	reportRatios(b, toBest, "x-best")
	if len(rivals) > 1 {
		for i, r := range rivals {
			report(b, percentile(ratios[i], 50), "x-"+r.name)
		}
	}
}

func reportRatios(b *testing.B, ratios []float64, unit string) {
	report(b, percentile(ratios, 50), unit)
	report(b, slices.Min(ratios), unit+"-min")
	report(b, slices.Max(ratios), unit+"-max")
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op") // hides it: one iteration is a whole experiment
	b.ReportMetric(value, unit)
}

func percentile(samples []float64, p int) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)*p/100]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
