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
	watchers map[*watcher]struct{}
}

// watcher is one call of WaitQueued.
type watcher struct {
	want int
	// most is the highest count so far. A waiter is not counted between two attempts.
	most    int
	reached chan struct{}
}

// WaitQueued returns once at least n calls wait for the lock, in any Locker,
// Session or transaction. It fails the test after ten seconds.
func (c Control) WaitQueued(t TB, n int) {
	t.Helper()
	w := &watcher{want: n, reached: make(chan struct{})}
	c.b.mu.Lock()
	c.b.updateCallers(c.key, func(q *callers) { q.watchers[w] = struct{}{} })
	c.b.mu.Unlock()

	select {
	case <-w.reached:
	case <-time.After(queueTimeout):
		c.b.mu.Lock()
		c.b.updateCallers(c.key, func(q *callers) { delete(q.watchers, w) })
		c.b.mu.Unlock()
		t.Fatalf("memory: WaitQueued: after %v, at most %d calls wait for %s, want %d", queueTimeout, w.most, c.label, n)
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
		q = &callers{watchers: map[*watcher]struct{}{}}
		b.callers[key] = q
	}
	change(q)
	for w := range q.watchers {
		if w.most = max(w.most, q.waiting); w.most >= w.want {
			close(w.reached)
			delete(q.watchers, w)
		}
	}
	if q.waiting == 0 && len(q.watchers) == 0 {
		delete(b.callers, key)
	}
}
