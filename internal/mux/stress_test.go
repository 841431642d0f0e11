package mux

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/keys"
)

var stressSeeds = flag.Int("seeds", 48, "how many seeds TestStress runs")

var errInjected = errors.New("injected failure")

// tenant is an owner as the referee sees it.
type tenant struct {
	locks []backend.Lock
	ended atomic.Bool
	lost  bool // its release said so
}

func (o *tenant) End(error) { o.ended.Store(true) }

// referee records owners that held conflicting locks at once, neither having been told.
type referee struct {
	mu       sync.Mutex
	inside   []*tenant
	overlaps [][2]*tenant
	grants   int
}

func (r *referee) hold(o *tenant, locks []backend.Lock, d time.Duration) {
	r.mu.Lock()
	o.locks = locks
	r.grants++
	for _, other := range r.inside {
		for _, a := range locks {
			conflicts := func(b backend.Lock) bool { return a.Key == b.Key && a.Mode.Conflicts(b.Mode) }
			if slices.ContainsFunc(other.locks, conflicts) && !other.ended.Load() && !o.ended.Load() {
				r.overlaps = append(r.overlaps, [2]*tenant{o, other})
			}
		}
	}
	r.inside = append(r.inside, o)
	r.mu.Unlock()
	time.Sleep(d)
	r.mu.Lock()
	r.inside = slices.DeleteFunc(r.inside, func(other *tenant) bool { return other == o })
	r.mu.Unlock()
}

type stress struct {
	t        *testing.T
	w        *weather
	lease    time.Duration
	keys     int
	maxLocks int
	closing  bool // a Mux is closed in the middle of the run
	slots    []backend.Lock
	referee  referee
}

func (s *stress) request() acquire.Request {
	w := s.w
	var r acquire.Request
	several := w.intN(3) == 0
	only := w.intN(s.keys)
	for i := range s.keys {
		if i == only || (several && w.intN(2) == 0) {
			r.Locks = append(r.Locks, backend.Lock{Key: keys.Int64(int64(i)), Mode: backend.Mode(w.intN(2))})
		}
	}
	r.Wait = []time.Duration{0, w.upTo(5 * time.Millisecond), w.upTo(time.Second), backend.Forever}[w.intN(4)]
	if w.intN(2) == 0 {
		r.Watcher = slowWatcher{w}
	}
	r.Standby = w.intN(10) == 0
	return r
}

type slowWatcher struct{ w *weather }

func (s slowWatcher) Waiting(int) { time.Sleep(s.w.upTo(time.Millisecond)) }

func (s *stress) holdTime() time.Duration {
	if s.w.intN(40) == 0 {
		return s.w.upTo(2 * time.Second)
	}
	return s.w.upTo(4*time.Millisecond) * time.Duration(s.w.intN(2))
}

func (s *stress) explained(err error) {
	w := s.w
	switch {
	case err == nil, errors.Is(err, errInjected), errors.Is(err, context.DeadlineExceeded), errors.Is(err, backend.ErrBusy):
	case s.closing && errors.Is(err, backend.ErrClosed), w.silences, w.kills && lost(err):
	case s.maxLocks > 0 && errors.Is(err, backend.ErrLimit):
	default:
		s.t.Errorf("unexplained error: %v", err)
	}
}

func (s *stress) release(m *Mux, h *Hold, o *tenant) {
	errs, began := make([]error, 1), time.Now()
	m.Release([]*Hold{h}, errs)
	if took := time.Since(began); took > s.lease {
		s.t.Errorf("Release took %v", took)
	}
	o.lost = errs[0] != nil
	s.explained(errs[0])
}

func (s *stress) call(m *Mux) {
	w, r := s.w, s.request()
	limit := []time.Duration{w.upTo(3 * time.Millisecond), w.upTo(time.Second), time.Hour}[w.intN(3)]
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	began := time.Now()
	returned := func(err error) bool {
		if took := time.Since(began); took > limit+2*acquire.CleanupTime+time.Millisecond || took >= time.Hour {
			s.t.Errorf("a call with a limit of %v took %v: %v", limit, took, err)
		}
		if errors.Is(err, backend.ErrBusy) && (r.Wait == backend.Forever || time.Since(began) < r.Wait) {
			s.t.Errorf("ErrBusy after %v of %v", time.Since(began), r.Wait)
		}
		s.explained(err)
		return err == nil
	}
	h, o := new(Hold), new(tenant)
	switch w.intN(8) {
	case 0:
		r.Locks = s.slots
		if i, err := m.AcquireAny(ctx, h, o, r); returned(err) {
			s.referee.hold(o, r.Locks[i:i+1], s.holdTime())
			s.release(m, h, o)
		}
	case 1:
		r.Wait = 0
		holds, owners, won := make([]*Hold, len(r.Locks)), make([]acquire.Owner, len(r.Locks)), make([]bool, len(r.Locks))
		for i := range holds {
			holds[i], owners[i] = new(Hold), new(tenant)
		}
		if _, err := m.AcquireEach(ctx, holds, owners, r, won); returned(err) {
			for i := range holds {
				if won[i] {
					s.referee.hold(owners[i].(*tenant), r.Locks[i:i+1], s.holdTime())
					s.release(m, holds[i], owners[i].(*tenant))
				}
			}
		}
	case 2:
		session, err := m.Session(ctx, o)
		if !returned(err) {
			return
		}
		if _, err = session.Lock(ctx, r); returned(err) {
			s.referee.hold(o, r.Locks, s.holdTime())
			_, err = session.Unlock(r.Locks)
			o.lost = err != nil
			s.explained(err)
		}
		s.explained(session.Close())
	default:
		if w.intN(10) == 0 {
			r.AtLeast = w.upTo(20 * time.Millisecond)
		}
		if _, err := m.Acquire(ctx, h, o, r); returned(err) {
			s.referee.hold(o, r.Locks, s.holdTime())
			if w.intN(4) == 0 {
				_, err := m.Confirm(context.Background(), h, w.intN(2) == 0)
				s.explained(err)
			}
			s.release(m, h, o)
		}
	}
}

func (s *stress) run() {
	t, w, server := s.t, s.w, memory.New()
	var (
		muxes    []*Mux
		backends []*faultyBackend
		workers  sync.WaitGroup
	)
	for range 1 + w.intN(3) {
		b := &faultyBackend{Backend: server, t: t, w: w}
		m := New(b, link.Config{Lease: s.lease, Grace: time.Duration(w.intN(2)) * time.Second, MaxConns: 1 + w.intN(4), MaxLocks: s.maxLocks})
		muxes, backends = append(muxes, m), append(backends, b)
		for range 1 + w.intN(6) {
			workers.Go(func() {
				for i := 0; i < 30 && !t.Failed(); i++ {
					s.call(m)
					if err := m.audit(); err != nil {
						t.Error(err)
					}
					time.Sleep(w.upTo(2 * time.Millisecond))
				}
			})
		}
	}
	open := muxes
	if s.closing {
		time.Sleep(w.upTo(time.Second))
		muxes[0].Close()
		open = muxes[1:]
	}
	workers.Wait()
	w.calm.Store(true)
	if w.silences {
		time.Sleep(6 * s.lease)
	}
	time.Sleep(2 * time.Second)
	if entries, _ := server.Inspect(context.Background(), nil); len(entries) > 0 {
		t.Errorf("left on the server: %+v", entries)
	}
	for _, b := range backends {
		if n := b.open.Load(); n != 0 {
			t.Errorf("%d connections are open after two idle seconds", n)
		}
	}
	for _, m := range open {
		m.fleet.Lock()
		goroutines, stuck := m.fleet.Goroutines()
		if left := []int{len(m.table.keys), m.fleet.Quota.Used(), m.table.waits.len(), m.table.alarms.Len(), len(m.slots),
			m.callbacks, goroutines, stuck}; slices.Max(left) > 0 || m.holds != nil || m.pool.hasWork() {
			t.Errorf("left in the Mux: %v", left)
		}
		m.fleet.Unlock()
		m.Close()
	}
	for _, pair := range s.referee.overlaps {
		// Only when the server ends a session may a successor start before the holder is told.
		if !w.kills || (!pair[0].lost && !pair[1].lost) {
			t.Errorf("two holders: %v and %v", pair[0].locks, pair[1].locks)
		}
	}
	t.Logf("%d grants", s.referee.grants)
}

func TestStress(t *testing.T) {
	for seed := range uint64(*stressSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &weather{rng: rand.New(rand.NewPCG(seed, 0)), errors: seed&1 != 0, kills: seed&2 != 0, silences: seed&4 != 0}
				w.latency = []time.Duration{0, 200 * time.Microsecond, 2 * time.Millisecond, 10 * time.Millisecond}[w.intN(4)]
				s := &stress{t: t, w: w, keys: 1 + w.intN(5), closing: w.intN(4) == 0}
				s.lease = []time.Duration{time.Second, 15 * time.Second}[w.intN(2)]
				s.maxLocks = []int{0, 0, 0, 3}[w.intN(4)]
				for i := range s.keys {
					s.slots = append(s.slots, backend.Lock{Key: keys.Int64(int64(i))})
				}
				s.run()
			})
		})
	}
}
