package conformance

import (
	"context"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// call is an operation that may block, on a goroutine of its own.
type call struct {
	s    *scene
	what string
	done chan struct{}
	// err and took are set when done is closed.
	err  error
	took time.Duration
}

func (s *scene) start(what string, operation func() error) *call {
	s.step("%s"+begun, what)
	c := &call{s: s, what: what, done: make(chan struct{})}
	s.goroutines.Go(func() {
		began := time.Now()
		c.err = operation()
		c.took = time.Since(began)
		s.finishStep(what, c.err)
		close(c.done)
	})
	return c
}

func (c *call) result() error {
	receive(c.s, c.what+": returns", c.done)
	return c.err
}

func (c *call) expect(want error) { c.s.verify(c.what, c.result(), want) }

func (c *call) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) expectBlocked() {
	if c.returned() {
		c.s.fail(c.what+": still blocks", outcome(c.err))
	}
}

// expectLasted allows for a server that counts in whole milliseconds on another clock.
func (c *call) expectLasted(d time.Duration) {
	if c.took < d-d/10 {
		c.s.fail(c.what+": gives up no sooner than that", "it gave up after "+c.took.String())
	}
}

// visit is a call that stays in its callback until it is told to leave.
type visit struct {
	*call
	entered, dismissed chan struct{}
}

func (s *scene) visit(what string, operation func(stay func() error) error) *visit {
	v := &visit{entered: make(chan struct{}), dismissed: make(chan struct{})}
	v.call = s.start(what, func() error {
		return operation(func() error {
			close(v.entered)
			select {
			case <-v.dismissed:
			case <-s.ending:
			}
			return nil
		})
	})
	return v
}

// do returns a visit to Do once its callback runs, and that callback's context.
func (s *scene) do(ctx context.Context, l *advisory.Locker, r advisory.Request) (*visit, context.Context) {
	contexts := make(chan context.Context, 1)
	v := s.visit("Do", func(stay func() error) error {
		return l.Do(ctx, r, func(ctx context.Context) error {
			contexts <- ctx
			return stay()
		})
	})
	return v, receive(s, "Do runs its callback", contexts)
}

// leave makes the callback return nil, and returns the call's result.
func (v *visit) leave() error {
	close(v.dismissed)
	return v.result()
}
