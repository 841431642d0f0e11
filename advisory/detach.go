package advisory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	// maxInspections bounds the connections that inspections borrow at once.
	maxInspections = 4
	// Past maxStuckInspections left behind in a driver that ignores its
	// context, each further one lengthens the pause before the next attempt.
	maxStuckInspections = 7
	minInspectTimeout   = 5 * time.Second
)

var errNoAnswer = errors.New("no answer from the database: it is unreachable, or every connection of the pool is in use")

// detached runs ask on a goroutine that it can leave behind, because on a
// silent network lib/pq does not return when its context ends.
func detached[T bool | []backend.Entry](ctx context.Context, l *Locker, ask func(context.Context) (T, error)) (T, error) {
	var none T
	if err := l.usable(ctx); err != nil {
		return none, err
	}
	timeout := max(l.config.Lease, minInspectTimeout)
	if stuck := l.stuckInspections.Load(); stuck > maxStuckInspections &&
		time.Since(*l.lastStuck.Load()) < timeout*time.Duration(stuck-maxStuckInspections) {
		return none, fmt.Errorf("the database is not answering: %d inspections are stuck on the network", stuck)
	}
	ctx, stop := l.untilClose(ctx)
	defer stop()
	timer := time.NewTimer(timeout)
	defer timer.Stop()

	type result struct {
		answer T
		err    error
	}
	done := make(chan result, 1)
	for turn := l.inspections; ; turn = nil {
		select {
		case turn <- struct{}{}:
			go func() {
				defer l.inspecting(timeout)()
				answer, err := ask(ctx)
				done <- result{answer, err}
			}()
			continue
		case r := <-done:
			if r.err != nil {
				return none, withCause(ctx, r.err)
			}
			return r.answer, nil
		case <-ctx.Done():
		case <-timer.C:
		}
		return none, cmp.Or(endOf(ctx), errNoAnswer)
	}
}

// inspecting gives an inspection's turn back when it ends, or after timeout,
// from when it counts as stuck instead.
func (l *Locker) inspecting(timeout time.Duration) (end func()) {
	overdue := time.AfterFunc(timeout, func() {
		l.lastStuck.Store(new(time.Now()))
		l.stuckInspections.Add(1)
		<-l.inspections
	})
	return func() {
		if overdue.Stop() {
			<-l.inspections
		} else {
			l.stuckInspections.Add(-1)
		}
	}
}
