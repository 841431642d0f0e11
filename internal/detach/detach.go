// Package detach makes driver calls on goroutines that can be left behind,
// because on a silent network lib/pq does not return when its context ends.
package detach

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lockkit/lockkit/internal/acquire"
)

// Call returns ask's result, unless ctx ends or timeout passes first. ask's
// context ends when Call returns.
func Call[T any](ctx context.Context, timeout time.Duration, ask func(context.Context) (T, error)) (T, error) {
	type result struct {
		answer T
		err    error
	}
	asking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan result, 1)
	go func() {
		answer, err := ask(asking)
		done <- result{answer, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || asking.Err() == nil {
			return r.answer, r.err
		}
	case <-asking.Done():
	}
	var none T
	return none, cmp.Or(acquire.EndOf(ctx), ErrNoAnswer)
}

// Pool bounds the calls that run at once, and those that are left behind.
type Pool struct {
	timeout time.Duration
	turns   chan struct{}

	mu      sync.Mutex
	backoff Backoff
}

// NewPool returns a Pool of size calls at once, each given timeout.
func NewPool(size int, timeout time.Duration) *Pool {
	const allowedStuck = 7
	return &Pool{timeout: timeout, turns: make(chan struct{}, size), backoff: Backoff{Allowed: allowedStuck, Pause: timeout}}
}

// Run is [Call] that takes its turn in p.
func Run[T any](ctx context.Context, p *Pool, ask func(context.Context) (T, error)) (T, error) {
	return Call(ctx, p.timeout, func(ctx context.Context) (none T, err error) {
		select {
		case p.turns <- struct{}{}:
		case <-ctx.Done():
			return none, ctx.Err()
		}
		if p.record(func(b *Backoff) { err = b.Attempt(time.Now()) }); err != nil {
			<-p.turns
			return none, err
		}
		// An overdue call gives its turn back, and counts as stuck instead.
		overdue := time.AfterFunc(p.timeout, func() {
			p.record(func(b *Backoff) { b.AddStuck(+1) })
			<-p.turns
		})
		defer func() {
			if overdue.Stop() {
				p.record((*Backoff).Answered)
				<-p.turns
			} else {
				p.record(func(b *Backoff) { b.AddStuck(-1) })
			}
		}()
		return ask(ctx)
	})
}

func (p *Pool) record(change func(*Backoff)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.backoff)
}
