package detach

import (
	"errors"
	"fmt"
	"time"
)

// ErrNoAnswer is the error of a call that got no connection, or no answer on one, in time.
var ErrNoAnswer = errors.New("no answer from the database: the server is unreachable, or every connection of the pool or pooler is in use")

// Backoff bounds the goroutines that are left stuck in a driver. Past Allowed
// of them, each further one doubles the pause before the next attempt.
type Backoff struct {
	Allowed int
	Pause   time.Duration

	stuck       int
	unanswered  int // attempts since the last answer
	lastAttempt time.Time
}

// Attempt records an attempt, or returns why none may be made yet.
func (b *Backoff) Attempt(now time.Time) error {
	if excess := min(b.stuck, b.unanswered) - b.Allowed; excess > 0 && now.Sub(b.lastAttempt) < b.Pause<<min(excess, 8) {
		return fmt.Errorf("%w: %d connections are stuck on the network", ErrNoAnswer, b.stuck)
	}
	b.unanswered++
	b.lastAttempt = now
	return nil
}

// Answered records that the server has answered an attempt.
func (b *Backoff) Answered() { b.unanswered = 0 }

// AddStuck records goroutines that were left behind (+1), or have come back (-1).
func (b *Backoff) AddStuck(delta int) { b.stuck += delta }

// Stuck returns how many goroutines are left behind.
func (b *Backoff) Stuck() int { return b.stuck }
