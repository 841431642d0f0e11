package mux

import "time"

const (
	// handoverWindow is how long a grant stays good for local successors.
	handoverWindow = 2 * time.Millisecond
	// maxHandovers ends the window where the clock stands still, as under synctest.
	maxHandovers = 2048

	// idleAfter is how long an empty link is kept. A heartbeat is the check,
	// so it is gone within two seconds.
	idleAfter = time.Second
	// cleanupGrace is how long a caller whose ctx has ended waits for the
	// server to confirm that it left nothing behind.
	cleanupGrace = 100 * time.Millisecond
)

// terms are the durations that follow from the lease.
type terms struct {
	lease     time.Duration
	heartbeat time.Duration
	// trust is how long after sending an answered message the session is
	// taken to live. The rest of the lease is the holder's time to stop.
	trust time.Duration
	// connect bounds the search for a connection, the pool's queue included.
	connect time.Duration
}

func termsOf(lease time.Duration) terms {
	return terms{
		lease:     lease,
		heartbeat: min(lease/4, 750*time.Millisecond),
		trust:     lease - lease/5,
		connect:   max(lease, 5*time.Second),
	}
}

// slice is the length of a wait behind a steady holder. It ends before the
// server would look for a deadlock, and before a heartbeat is due.
func (t terms) slice(deadlockTimeout time.Duration) time.Duration {
	return max(time.Millisecond, min(t.heartbeat*2/3, deadlockTimeout/2))
}
