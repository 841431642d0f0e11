package conformance

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The two ends of how long an owner may wait.
const (
	try     time.Duration = 0
	forever               = backend.Forever
)

var modes = []backend.Mode{backend.Exclusive, backend.Shared}

func exclusive(k keys.Key) backend.Lock { return backend.Lock{Key: k, Mode: backend.Exclusive} }
func shared(k keys.Key) backend.Lock    { return backend.Lock{Key: k, Mode: backend.Shared} }

// owner gives every way of holding a lock one shape, so that a rule is written once.
type owner struct {
	s    *scene
	name string
	// mayPoll marks an owner that need not show in the server's queue while it waits.
	mayPoll bool
	// acquire reports a refusal as ErrBusy.
	acquire func(ctx context.Context, wait time.Duration, locks []backend.Lock) error
	// free gives up all that the owner holds, and commits its transaction.
	free func() error
}

func busyUnless(granted bool, err error) error {
	if err == nil && !granted {
		return backend.ErrBusy
	}
	return err
}

func (o *owner) ask(wait time.Duration, locks ...backend.Lock) *call {
	return o.askUntil(o.s.ctx, wait, locks...)
}

func (o *owner) askUntil(ctx context.Context, wait time.Duration, locks ...backend.Lock) *call {
	verb := fmt.Sprintf("waits %v for", wait)
	switch wait {
	case try:
		verb = "tries"
	case forever:
		verb = "waits for"
	}
	what := fmt.Sprintf("%s %s %s", o.name, verb, describeLocks(locks))
	return o.s.start(what, func() error { return o.acquire(ctx, wait, locks) })
}

// takes checks that a try succeeds.
func (o *owner) takes(locks ...backend.Lock) { o.ask(try, locks...).expect(nil) }

// isRefused checks that a try fails.
func (o *owner) isRefused(locks ...backend.Lock) { o.ask(try, locks...).expect(backend.ErrBusy) }

func (o *owner) releases() { o.s.expect(o.name+" releases", o.free(), nil) }

func describeLocks(locks []backend.Lock) string {
	const mostShown = 4
	if len(locks) > mostShown {
		return fmt.Sprintf("%d keys", len(locks))
	}
	words := make([]string, len(locks))
	for i, l := range locks {
		words[i] = fmt.Sprintf("key %v %v", l.Key, l.Mode)
	}
	return strings.Join(words, " and ")
}
