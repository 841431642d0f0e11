package advisory

import (
	"errors"
	"sync"

	"github.com/lockkit/lockkit/backend"
)

// grantLog finds the grants that a Session's releases end. It stays empty without an observer.
type grantLog struct {
	mu   sync.Mutex
	open map[backend.Lock][]*grant // newest last
	loss error
}

// begin records a grant for each of c's locks, for the caller to announce.
func (l *grantLog) begin(c *call) []*grant {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = make(map[backend.Lock][]*grant)
	}
	grants := make([]*grant, len(c.locks))
	for i, lock := range c.locks {
		grants[i] = &grant{call: c, earlyLoss: l.loss}
		l.open[lock] = append(l.open[lock], grants[i])
	}
	return grants
}

// release ends the newest grant of each of locks.
func (l *grantLog) release(locks []backend.Lock) {
	var ended []*grant
	l.mu.Lock()
	for _, lock := range locks {
		grants := l.open[lock]
		if last := len(grants) - 1; last >= 0 {
			ended, l.open[lock] = append(ended, grants[last]), grants[:last]
		}
		if len(grants) == 1 {
			delete(l.open, lock)
		}
	}
	l.mu.Unlock()
	for _, g := range ended {
		g.end(nil)
	}
}

// endAll ends every grant: as a loss, unless loss is nil.
func (l *grantLog) endAll(loss error) {
	l.mu.Lock()
	open := l.open
	l.open = nil
	if errors.Is(loss, ErrLost) {
		l.loss = loss
	}
	l.mu.Unlock()
	for _, grants := range open {
		for _, g := range grants {
			g.end(loss)
		}
	}
}
