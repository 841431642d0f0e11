package bench

import (
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	turns    = flag.Int("turns", 9, "how often each contender is timed")
	turnTime = flag.Duration("turn", 150*time.Millisecond, "how long each contender is timed for")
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

// race times ours against rivals, and returns the median ratio to the first.
func race(b *testing.B, goroutines int, ours cycle, rivals ...rival) float64 {
	timed := func(c cycle) float64 {
		rate(b, goroutines, *turnTime/5, c) // warm up
		return rate(b, goroutines, *turnTime, c)
	}
	var rates []float64
	ratios := make([][]float64, len(rivals))
	for turn := range *turns {
		rates = append(rates, timed(ours))
		for i, r := range rivals {
			ratios[i] = append(ratios[i], rates[turn]/timed(r.cycle))
		}
	}
	report(b, percentile(rates, 50), "cycles/s")
	for i, r := range rivals[1:] {
		report(b, percentile(ratios[i+1], 50), "x-"+r.name)
	}
	return reportRatios(b, ratios[0], "x-"+rivals[0].name)
}

func reportRatios(b *testing.B, ratios []float64, unit string) (median float64) {
	report(b, percentile(ratios, 50), unit)
	report(b, slices.Min(ratios), unit+"-min")
	report(b, slices.Max(ratios), unit+"-max")
	return percentile(ratios, 50)
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op") // hides it: one iteration is a whole experiment
	b.ReportMetric(value, unit)
}

func percentile(samples []float64, p int) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)*p/100]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
