package fault

import (
	"context"
	"flag"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// To see how time and memory grow, compare the logs of two runs of:
//
//	go test ./test/fault -run TestLoad -v -parallel 1 -scale 10
var scale = flag.Int("scale", 1, "multiplies the callers or processes of each TestLoad")

// together runs n callers at once, and fails the test unless all succeed.
func (s *site) together(n int, caller func(ctx context.Context, i int) error) {
	s.Helper()
	callers, ctx := errgroup.WithContext(s.timeout(testenv.Timeout * time.Duration(*scale)))
	var finished atomic.Int64
	began, before := time.Now(), allocated()
	for i := range n {
		callers.Go(func() error {
			err := caller(ctx, i)
			if err == nil {
				finished.Add(1)
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		s.Fatalf("%d of %d callers finished: %v", finished.Load(), n, err)
	}
	s.Logf("%d callers took %v, and the process allocated %d kB", n, time.Since(began).Round(time.Millisecond), (allocated()-before)/1000)
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

// clientWithPool is a client whose pool has at most size connections.
func (s *site) clientWithPool(size int, opts ...advisory.Option) client {
	db := s.open(s.dsn)
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return s.clientOn(db, opts...)
}

// waitCount counts the calls that have had to wait.
type waitCount struct{ atomic.Int64 }

func (w *waitCount) option() advisory.Option {
	return advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Waiting {
			w.Add(1)
		}
	})
}

func (s *site) awaitWaiting(w *waitCount, calls int) {
	s.Helper()
	s.eventually("every call to wait", func() bool { return w.Load() >= int64(calls) })
}

// poolUser is a holder's work that needs another connection from its pool.
type poolUser struct{ inside atomic.Int32 }

func (u *poolUser) work(ctx context.Context, s *site, c client) error {
	defer u.inside.Add(-1)
	if n := u.inside.Add(1); n != 1 {
		s.Errorf("%d holders at once", n)
	}
	_, err := c.db.ExecContext(ctx, `SELECT pg_sleep(0.02)`)
	return err
}

// viaLead resigns at the release.
var viaLead = style{"Lead", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
	return holdInCallback(func(fn func(context.Context) error) error { return c.Lead(ctx, r, fn) })
}}
