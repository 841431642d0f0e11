package memory

import (
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/fnv"
)

// TB is the part of [testing.TB] through which a control fails a test.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Control acts on one lock from outside the code under test.
type Control struct {
	b     *Backend
	key   keys.Key
	label string
}

// Name returns the control for a name under the default deriver. For a Locker
// with another deriver, use [Backend.Key].
func (b *Backend) Name(name string) Control {
	key := fnv.Key64a(name)
	return Control{b: b, key: key, label: fmt.Sprintf("%q (key %v by the default deriver)", name, key)}
}

// Key returns the control for a key.
func (b *Backend) Key(key keys.Key) Control {
	return Control{b: b, key: key, label: "key " + key.String()}
}

// Hold has another process take the lock exclusively until release is called.
// Hold never blocks: if the lock is busy, that process queues for it.
// It panics if the lock table is full.
func (c Control) Hold() (release func()) { return c.hold(backend.Exclusive) }

// HoldShared is [Control.Hold] for a reader.
func (c Control) HoldShared() (release func()) { return c.hold(backend.Shared) }

func (c Control) hold(mode backend.Mode) (release func()) {
	b, l := c.b, backend.Lock{Key: c.key, Mode: mode}
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.newSession(holdApplication)
	granted, err := s.table().try(s, l)
	if !granted && err == nil {
		_, err = s.table().enqueue(s, l, time.Now())
	}
	if err != nil {
		panic(fmt.Sprintf("memory: Hold %s: %v", c.label, err))
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.endSession(s, errSessionClosed)
	}
}

// Drop ends the session of each holder, as a reset or an operator would, and
// fails the test if there is none. The lock is free at once. A Lock, Do or
// Session gets ErrLost within a heartbeat, as do the other locks on its
// connection. A transaction or a DoConn fails at its next statement. A call that
// was waiting for a session-level lock starts after the grace.
func (c Control) Drop(t TB) {
	t.Helper()
	if !c.b.dropHolders(c.key) {
		t.Fatalf("memory: Drop: nobody holds %s", c.label)
	}
}

func (b *Backend) dropHolders(key keys.Key) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	var holders []*session
	for _, server := range b.servers {
		if k := server.table.locks[key]; k != nil {
			holders = append(holders, k.holdersInOrder()...)
		}
	}
	for _, s := range holders {
		b.kill(s, errTerminated)
	}
	return len(holders) > 0
}
