package link

import (
	"context"
	"slices"
	"time"

	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/monitor"
)

// Errand is a piece of work for a link's goroutine.
type Errand struct {
	run   func(*Link) error
	added time.Duration
	done  chan struct{}
	err   error
}

// Finished reports whether e has its result.
func (e *Errand) Finished() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *Errand) finish(err error) {
	if !e.Finished() {
		e.err = err
		close(e.done)
	}
}

// Await returns e's result, unless ctx ends first. Any number may wait.
func (e *Errand) Await(ctx context.Context, m *monitor.Monitor) error {
	m.Unlocked(func() {
		select {
		case <-e.done:
		case <-ctx.Done():
		}
	})
	if !e.Finished() {
		return acquire.EndOf(ctx)
	}
	return e.err
}

// AwaitUntil returns e's result, and whether it came by deadline.
func (e *Errand) AwaitUntil(deadline time.Duration, m *monitor.Monitor) (finished bool, err error) {
	m.Pause(deadline, e.done)
	return e.Finished(), e.err
}

// Errands is a queue of them.
type Errands struct {
	queued  []*Errand
	running map[*Link]*Errand
}

// Add queues run, which is called like an [Owner]'s Work.
func (q *Errands) Add(run func(*Link) error, now time.Duration) *Errand {
	e := &Errand{run: run, added: now, done: make(chan struct{})}
	q.queued = append(q.queued, e)
	return e
}

// Len returns how many are queued.
func (q *Errands) Len() int { return len(q.queued) }

// Take gives the oldest to l, which must then call Run.
func (q *Errands) Take(l *Link) {
	if q.running == nil {
		q.running = make(map[*Link]*Errand)
	}
	q.running[l], q.queued[0], q.queued = q.queued[0], nil, q.queued[1:]
}

// Run runs the errand that l has taken.
func (q *Errands) Run(l *Link) {
	e := q.running[l]
	e.finish(e.run(l))
	delete(q.running, l)
}

// FailRunning answers l's errand, if it has one, without waiting for the driver.
func (q *Errands) FailRunning(l *Link, cause error) {
	if e := q.running[l]; e != nil {
		e.finish(cause)
	}
}

// FailQueued answers the errands that were added up to the given time.
func (q *Errands) FailQueued(addedBy time.Duration, cause error) {
	q.queued = slices.DeleteFunc(q.queued, func(e *Errand) bool {
		if e.added <= addedBy {
			e.finish(cause)
		}
		return e.Finished()
	})
}
