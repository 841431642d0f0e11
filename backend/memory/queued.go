package memory

import (
	"time"

	"github.com/lockkit/lockkit/keys"
)

// queueTimeout bounds WaitQueued. Only a failing test should meet it.
const queueTimeout = 10 * time.Second

// callers counts the calls that wait for one key, on the server or inside a
// Locker. b.mu guards it.
type callers struct {
	waiting  int
	watchers map[chan struct{}]int // each is closed when so many wait
}

// WaitQueued returns once at least n calls wait for the lock, in any Locker,
// Session or transaction. It fails the test after ten seconds.
func (c Control) WaitQueued(t TB, n int) {
	t.Helper()
	reached := make(chan struct{})
	c.b.mu.Lock()
	c.b.updateCallers(c.key, func(q *callers) { q.watchers[reached] = n })
	c.b.mu.Unlock()

	select {
	case <-reached:
	case <-time.After(queueTimeout):
		var waiting int
		c.b.mu.Lock()
		c.b.updateCallers(c.key, func(q *callers) {
			waiting = q.waiting
			delete(q.watchers, reached)
		})
		c.b.mu.Unlock()
		t.Fatalf("memory: WaitQueued: after %v, %d calls wait for %s, want %d", queueTimeout, waiting, c.label, n)
	}
}

func (b *Backend) onWait(key keys.Key, delta int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.countCaller(key, delta)
}

func (b *Backend) countCaller(key keys.Key, delta int) {
	b.updateCallers(key, func(q *callers) { q.waiting += delta })
}

func (b *Backend) updateCallers(key keys.Key, change func(*callers)) {
	q := b.callers[key]
	if q == nil {
		q = &callers{watchers: map[chan struct{}]int{}}
		b.callers[key] = q
	}
	change(q)
	for reached, n := range q.watchers {
		if q.waiting >= n {
			close(reached)
			delete(q.watchers, reached)
		}
	}
	if q.waiting == 0 && len(q.watchers) == 0 {
		delete(b.callers, key)
	}
}
