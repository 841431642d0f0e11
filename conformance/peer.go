package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// peer is a bare server session. As an owner it plays another process. It
// also lets a case see the server's state without a further connection.
type peer struct {
	*owner
	turn chan struct{} // a Conn takes one call at a time
	conn backend.Conn  // nil once closed
	held []backend.Lock
}

func (s *scene) connect(name string) *peer { return s.connectWithLease(name, longLease) }

func (s *scene) connectWithLease(name string, lease time.Duration) *peer {
	s.step("%s connects with a lease of %v", name, lease)
	conn, err := s.Backend.Connect(s.ctx, lease)
	s.must("Connect", err)
	p := &peer{turn: make(chan struct{}, 1), conn: conn}
	p.owner = &owner{s: s, name: name, acquire: p.acquireOne, free: p.freeAll}
	s.atEnd(p.close)
	return p
}

func (p *peer) use(f func(backend.Conn) error) error {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if p.conn == nil {
		return errors.New("the case has ended")
	}
	return f(p.conn)
}

func (p *peer) close() error {
	return p.use(func(c backend.Conn) error {
		p.conn = nil
		return c.Close()
	})
}

func (p *peer) renew() error { return p.use(backend.Conn.Renew) }

func (p *peer) apply(release, try []backend.Lock) ([]bool, error) {
	granted := make([]bool, len(try))
	return granted, p.use(func(c backend.Conn) error {
		if err := c.Apply(release, try, granted); err != nil {
			return err
		}
		p.held = slices.DeleteFunc(p.held, func(l backend.Lock) bool { return slices.Contains(release, l) })
		for i, l := range try {
			if granted[i] {
				p.held = append(p.held, l)
			}
		}
		return nil
	})
}

func (p *peer) ping() error {
	_, err := p.apply(nil, nil)
	return err
}

func (p *peer) acquireOne(_ context.Context, wait time.Duration, locks []backend.Lock) error {
	if wait == try {
		granted, err := p.apply(nil, locks)
		return busyUnless(granted[0], err)
	}
	return p.use(func(c backend.Conn) error {
		granted, err := c.Wait(locks[0], wait, 0)
		if granted {
			p.held = append(p.held, locks[0])
		}
		return busyUnless(granted, err)
	})
}

func (p *peer) freeAll() error {
	return p.use(func(c backend.Conn) error {
		held := p.held
		p.held = nil
		return c.Apply(held, nil, nil)
	})
}

func (p *peer) pid() (pid int) {
	p.s.must(p.name+" asks for its PID", p.use(func(c backend.Conn) (err error) {
		pid, err = c.PID()
		return err
	}))
	return pid
}

func (p *peer) limits() (limits backend.Limits) {
	p.s.must("Limits", p.use(func(c backend.Conn) error {
		limits = c.Limits()
		return nil
	}))
	return limits
}

func (p *peer) interrupt(pid int, k keys.Key) {
	err := p.use(func(c backend.Conn) error { return c.Interrupt(pid, k) })
	p.s.expect(fmt.Sprintf("%s interrupts session %d on key %v", p.name, pid, k), err, nil)
}

func (p *peer) inspect(ks ...keys.Key) (entries []backend.Entry) {
	p.s.must("Conn.Inspect", p.use(func(c backend.Conn) (err error) {
		entries, err = c.Inspect(ks)
		return err
	}))
	return entries
}

// role is what a session is to a key.
type role string

const (
	writer        role = "an exclusive holder"
	reader        role = "a shared holder"
	waitingWriter role = "an exclusive waiter"
	waitingReader role = "a shared waiter"
)

func holding(m backend.Mode) role { return roleOf(backend.Entry{Mode: m, Granted: true}) }
func waiting(m backend.Mode) role { return roleOf(backend.Entry{Mode: m}) }

func roleOf(e backend.Entry) role {
	switch {
	case e.Granted && e.Mode == backend.Shared:
		return reader
	case e.Granted:
		return writer
	case e.Mode == backend.Shared:
		return waitingReader
	}
	return waitingWriter
}

func describeKey(k keys.Key, roles []role) string {
	if len(roles) == 0 {
		return fmt.Sprintf("key %v is free", k)
	}
	words := make([]string, len(roles))
	for i, r := range roles {
		words[i] = string(r)
	}
	slices.Sort(words)
	return fmt.Sprintf("key %v has %s", k, strings.Join(words, ", "))
}

func (p *peer) state(k keys.Key) string {
	var roles []role
	for _, e := range p.inspect(k) {
		roles = append(roles, roleOf(e))
	}
	return describeKey(k, roles)
}

// sees checks that Inspect shows that k has exactly these holders and waiters now.
func (p *peer) sees(k keys.Key, roles ...role) {
	if got, want := p.state(k), describeKey(k, roles); got != want {
		p.s.fail(want, got)
	}
}

// awaits is like sees, for a state that may take a while to come about.
func (p *peer) awaits(k keys.Key, roles ...role) {
	want := describeKey(k, roles)
	p.s.await(want, func() (string, bool) {
		got := p.state(k)
		return got, got == want
	})
}

// awaitsWaiter is like awaits, where o is one of the waiters. If o may poll, it
// is only given time to begin.
func (p *peer) awaitsWaiter(o *owner, k keys.Key, roles ...role) {
	want, began := describeKey(k, roles), time.Now()
	p.s.await(want, func() (string, bool) {
		got := p.state(k)
		return got, got == want || o.mayPoll && time.Since(began) > moment
	})
}

// terminate ends the session that has role r on k, a key of the case's own,
// and returns its PID once it has gone.
func (p *peer) terminate(k keys.Key, r role) int {
	victim := entryOf(p.s, p.inspect, k, r)
	terminateEntry(p.s, victim)
	p.s.await("the terminated session leaves the key", func() (string, bool) {
		stays := slices.ContainsFunc(p.inspect(k), func(e backend.Entry) bool { return e.PID == victim.PID })
		return "it is " + string(r), !stays
	})
	return victim.PID
}

// entryOf waits until inspect shows a session that has role r on k.
func entryOf(s *scene, inspect func(...keys.Key) []backend.Entry, k keys.Key, r role) (found backend.Entry) {
	s.await(describeKey(k, []role{r}), func() (string, bool) {
		for _, found = range inspect(k) {
			if found.Key == k && roleOf(found) == r {
				return "", true
			}
		}
		return "it has none", false
	})
	return found
}

// terminateEntry may return before the session has gone.
func terminateEntry(s *scene, victim backend.Entry) {
	s.start(fmt.Sprintf("terminate session %d", victim.PID), func() error { return s.Terminate(victim) }).expect(nil)
}
