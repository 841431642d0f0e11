package advisory

import (
	"errors"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// grantLog pairs a Session's releases with its grants, for the observer. It
// stays empty without one.
type grantLog struct {
	mu   sync.Mutex
	open map[backend.Lock][]grant // newest last
	loss error
}

type grant struct {
	watch *watch
	index int
	at    time.Time
}

func (g grant) end(loss error) { g.watch.emitEnd(g.index, g.index+1, g.at, loss) }

// begin announces and records a grant of all of w's locks.
func (g *grantLog) begin(w *watch) {
	now := time.Now()
	w.emit(Granted, 0, len(w.plan.locks), now.Sub(w.began), 0, nil)
	g.mu.Lock()
	if g.open == nil {
		g.open = make(map[backend.Lock][]grant)
	}
	for i, lock := range w.plan.locks {
		g.open[lock] = append(g.open[lock], grant{w, i, now})
	}
	loss := g.loss
	g.mu.Unlock()
	if loss != nil {
		g.endAll(loss)
	}
}

// release ends the newest grant of each of locks.
func (g *grantLog) release(locks []backend.Lock) {
	var ended []grant
	g.mu.Lock()
	for _, lock := range locks {
		grants := g.open[lock]
		if last := len(grants) - 1; last >= 0 {
			ended, g.open[lock] = append(ended, grants[last]), grants[:last]
		}
		if len(grants) == 1 {
			delete(g.open, lock)
		}
	}
	g.mu.Unlock()
	for _, grant := range ended {
		grant.end(nil)
	}
}

// endAll ends every grant: as a loss, unless loss is nil.
func (g *grantLog) endAll(loss error) {
	g.mu.Lock()
	open := g.open
	g.open = nil
	if errors.Is(loss, ErrLost) {
		g.loss = loss
	}
	g.mu.Unlock()
	for _, grants := range open {
		for _, grant := range grants {
			grant.end(loss)
		}
	}
}
