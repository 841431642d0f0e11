package fault

import (
	"context"
	"errors"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) wantError(what string, got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func (s *site) eventually(what string, done func() bool) {
	s.Helper()
	testenv.Eventually(s.T, what, done)
}

// inTime fails the test if more than bound and the slack have passed.
func (s *site) inTime(what string, since time.Time, bound time.Duration) {
	s.Helper()
	if took := time.Since(since); took > bound+slack {
		s.Errorf("%s took %v, want at most %v (and %v of slack)", what, took, bound, slack)
	}
}

// receive fails the test if nothing comes within bound and the slack.
func receive[T any](s *site, what string, from <-chan T, bound time.Duration) (value T) {
	s.Helper()
	select {
	case value = <-from:
	case <-time.After(bound + slack):
		s.Fatalf("waited %v (and %v of slack) in vain for: %s", bound, slack, what)
	}
	return value
}

func async[T any](run func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- run() }()
	return result
}

// timeout returns a context that ends after d, or with the test.
func (s *site) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), d)
	s.Cleanup(cancel)
	return ctx
}

// repeat runs each of steps over and over until stop is called, or the test
// ends. A step that fails ends its loop and fails the test.
func (s *site) repeat(steps ...func() error) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var loops sync.WaitGroup
	for _, step := range steps {
		loops.Go(func() {
			for ctx.Err() == nil {
				if err := step(); err != nil {
					s.Errorf("in the background: %v", err)
					return
				}
			}
		})
	}
	stop = func() {
		cancel()
		loops.Wait()
	}
	s.Cleanup(stop)
	return stop
}

// wantLoss checks both ways in which a holder hears of a loss.
func (s *site) wantLoss(h hold, bound time.Duration) {
	s.Helper()
	receive(s, "the end of the holder's context", h.ctx.Done(), bound)
	s.wantError("the cause of the holder's context", context.Cause(h.ctx), advisory.ErrLost)
	s.wantError("the release", receive(s, "the release", async(h.end), 0), advisory.ErrLost)
}

// wantKept checks that h was held throughout, and ends it.
func (s *site) wantKept(h hold) {
	s.Helper()
	if h.ctx.Err() != nil {
		s.Fatalf("the holder was told: %v", context.Cause(h.ctx))
	}
	s.must(h.end())
}

// wantWorking checks that c can take and release the contested key.
func (s *site) wantWorking(c client, st style) {
	s.Helper()
	s.wantKept(s.take(c, st, key(contested)))
}

// goroutines counts those of the process, except the proxy's, which outlive
// their client for as long as a silence holds its close back.
func goroutines() (n int) {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2) // a Builder never fails
	for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
		if !strings.Contains(stack, "testenv.(*Proxy)") {
			n++
		}
	}
	return n
}
