package suite_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/conformance"
)

// The backend takes every liberty that the contract leaves it.
func TestSuitePassesAnOddButLegalBackend(t *testing.T) {
	const latency = 7 * time.Millisecond
	conformance.RunAsPostgres(t, alteredHarness(func(a *altered) {
		a.SetDeadlockTimeout(15 * time.Second) // the most that the manual allows
		a.lease = func(d time.Duration) time.Duration { return d * 3 / 2 }
		a.terminate = func(pid int) { time.AfterFunc(10*latency, func() { a.Terminate(pid) }) }
		a.entries = func(entries []backend.Entry) []backend.Entry {
			slices.Reverse(entries)
			return entries
		}
		a.wait = func(c backend.Conn, l backend.Lock, d, waited time.Duration) (bool, error) {
			time.Sleep(latency)
			defer time.Sleep(latency)
			return c.Wait(l, d, waited)
		}
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			time.Sleep(latency)
			defer time.Sleep(latency)
			return c.Apply(release, try, granted)
		}
	}))
}
