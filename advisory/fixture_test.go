package advisory_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

// world is a fake database on a fake clock.
type world struct {
	*testing.T
	fake *memory.Backend
	ctx  context.Context
}

func inWorld(t *testing.T, test func(w world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(world{t, memory.New(), t.Context()}) })
}

func (w world) process(opts ...advisory.Option) *advisory.Locker {
	w.Helper()
	return w.processOn(w.fake, opts...)
}

func (w world) processOn(b backend.Backend, opts ...advisory.Option) *advisory.Locker {
	w.Helper()
	locker, err := advisory.New(b, opts...)
	w.must(err)
	w.Cleanup(func() { w.must(locker.Close()) })
	return locker
}

func (w world) lock(locker *advisory.Locker, r advisory.Request) *advisory.Lock {
	w.Helper()
	lock, err := locker.Lock(w.ctx, r)
	w.must(err)
	return lock
}

func (w world) held(locker *advisory.Locker, name string) bool {
	w.Helper()
	held, err := locker.Held(w.ctx, advisory.Name(name))
	w.must(err)
	return held
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) wantIs(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got error %v, want %v", err, want)
	}
}

func (w world) takesAtMost(limit time.Duration, call func() error) {
	w.Helper()
	began := time.Now()
	if w.must(call()); time.Since(began) > limit {
		w.Errorf("the call took %v of the fake clock, want at most %v", time.Since(began), limit)
	}
}

// start runs call until it finishes or blocks.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func nothing(context.Context) error { return nil }
