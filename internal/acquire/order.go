package acquire

import "github.com/lockkit/lockkit/backend"

// Taker is an owner that is working through the locks of one request.
type Taker interface {
	// Try asks for locks [from, to) at once. It keeps those before the first
	// that failed, and returns that one's index, or to.
	Try(from, to int) (next int, err error)
	// WaitFor takes lock i, or fails with ErrBusy when the request's time is up.
	WaitFor(i int) error
}

// minRun is the fewest locks tried at once after a wait.
const minRun = 16

// InOrder takes n locks, and on failure returns the one that failed. It
// waits for a lock only while holding none after it, so two requests cannot
// deadlock. The first run is the whole request; later runs follow the luck of
// the last, so that a request with many busy keys is not quadratic.
func InOrder(t Taker, n int, patient bool) (culprit int, err error) {
	for at, run := 0, n; at < n; {
		to := min(at+run, n)
		next, err := t.Try(at, to)
		if err != nil {
			return next, err
		}
		run, at = max(minRun, 2*(next-at)), next
		if next == to {
			continue
		}
		if !patient {
			return next, backend.ErrBusy
		}
		if err := t.WaitFor(next); err != nil {
			return next, err
		}
		at++
	}
	return 0, nil
}
