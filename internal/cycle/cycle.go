// Package cycle ends the waits of nested calls that can never be served.
//
// The server cannot find these deadlocks: a call's ancestors hold their locks
// on other sessions, or share one with strangers. So a call that has waited a
// while posts what it holds and wants on the server, where every process reads it.
package cycle

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/keys"
)

const (
	// suspectAfter is a little more than the server takes to find the deadlocks
	// that it can, so that those do not get a second victim.
	suspectAfter = 1500 * time.Millisecond
	// readerPatience is how long a reader waits for a lock that its ancestor
	// shares on another session. Only a writer can be in its way, and that
	// writer waits for the ancestor; but one that waits in slices soon steps aside.
	readerPatience = 2 * time.Second
	round          = 500 * time.Millisecond

	// MaxKeys bounds the keys that a Wait reports as held, and as wanted.
	MaxKeys = 16
)

var (
	errCycle = acquire.Abort(fmt.Errorf("%w: this call holds a lock that others are waiting for, "+
		"and waits for one of theirs", backend.ErrDeadlock))
	errBehindWriter = acquire.Abort(fmt.Errorf("%w: a writer is queued between this reader and "+
		"the holder that its context descends from", backend.ErrDeadlock))
)

// Wait is one call that waits while it or its ancestors hold locks.
type Wait struct {
	// Held returns those locks' keys, as they are now.
	Held func() []keys.Key
	// Wanted is the locks that the call must get: the one that it waits for, or
	// all if it is not known which.
	Wanted []backend.Lock
	// Joins says that an ancestor shares one of them, on another session.
	Joins bool
	Abort context.CancelCauseFunc

	since time.Time
}

// Detector watches one Locker's Waits. It has a goroutine only while one has lasted.
type Detector struct {
	board    Board
	lifetime acquire.Lifetime

	mu      sync.Mutex
	waits   map[*Wait]bool // true once it is suspect
	timer   *time.Timer    // nil unless a round is due or running
	running bool

	// The rounds' own.
	posted []edge
}

// New returns a Detector that works until lifetime ends.
func New(board Board, lifetime acquire.Lifetime) *Detector {
	return &Detector{board: board, lifetime: lifetime, waits: make(map[*Wait]bool)}
}

// Begin starts watching w, which must not change. End must follow.
func (d *Detector) Begin(w *Wait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.since, d.waits[w] = time.Now(), false; d.timer == nil {
		d.timer = time.AfterFunc(suspectAfter, d.run)
	}
}

// End stops watching w, and has its edges taken down.
func (d *Detector) End(w *Wait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waits[w] && !d.running && d.timer.Stop() {
		d.timer.Reset(0)
	}
	delete(d.waits, w)
}

func (d *Detector) run() {
	ctx, stop := d.lifetime.Bind(context.Background())
	defer stop()
	suspects := d.suspects()
	victims := d.judge(ctx, suspects)
	for w, cause := range victims {
		w.Abort(cause)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running = false; len(d.waits)+len(d.posted) == 0 {
		d.timer = nil
	} else {
		d.timer.Reset(round)
	}
}

func (d *Detector) suspects() (suspects []*Wait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = true
	for w := range d.waits {
		if time.Since(w.since) >= suspectAfter {
			d.waits[w], suspects = true, append(suspects, w)
		}
	}
	return suspects
}

// obstacles returns w's edges, and whether a writer is between w and its ancestor.
// written says which of the keys that w would share have a writer.
func (w *Wait) obstacles(written map[keys.Key]bool) (edges []edge, behindWriter bool) {
	held := w.Held()
	for _, wanted := range w.Wanted {
		reads := wanted.Mode == backend.Shared
		switch {
		case reads && !written[wanted.Key] && (len(w.Wanted) > 1 || w.Joins): // it waits for something else
		case slices.Contains(held, wanted.Key):
			behindWriter = behindWriter || reads && w.Joins
		default:
			for _, k := range held {
				if from, to := nodeOf(k), nodeOf(wanted.Key); from != to {
					edges = append(edges, edgeOf(from, to))
				}
			}
		}
	}
	return edges, behindWriter
}

// judge returns the suspects that must end, and leaves the edges of the rest posted.
func (d *Detector) judge(ctx context.Context, suspects []*Wait) map[*Wait]error {
	victims, edges, g := make(map[*Wait]error), make(map[*Wait][]edge), make(graph)
	written := d.writers(ctx, suspects)
	for _, w := range suspects {
		own, behindWriter := w.obstacles(written)
		if behindWriter && time.Since(w.since) >= readerPatience {
			victims[w] = errBehindWriter
			continue
		}
		for _, e := range own {
			edges[w] = append(edges[w], e)
			g.add(e)
		}
	}
	d.post(ctx, edges)
	g.read(ctx, d.board, d.posted)
	for w, own := range edges {
		if slices.ContainsFunc(own, g.greatestInCycle) {
			victims[w] = errCycle
			delete(edges, w)
		}
	}
	if len(victims) > 0 {
		d.post(ctx, edges)
	}
	return victims
}

// writers returns which of the keys that suspects would share are held or awaited exclusively.
func (d *Detector) writers(ctx context.Context, suspects []*Wait) map[keys.Key]bool {
	written := make(map[keys.Key]bool)
	for _, w := range suspects {
		for _, wanted := range w.Wanted {
			if wanted.Mode == backend.Shared {
				written[wanted.Key] = false
			}
		}
	}
	if len(written) > 0 {
		entries, _ := d.board.Read(ctx, slices.Collect(maps.Keys(written))) // without an answer the waits go on
		for _, e := range entries {
			written[e.Key] = written[e.Key] || e.Mode == backend.Exclusive
		}
	}
	return written
}

// post puts up as many of edges as it may, and takes down the rest. The choice
// differs from round to round, so that each edge gets its turn.
func (d *Detector) post(ctx context.Context, edges map[*Wait][]edge) {
	var chosen []edge
	for _, own := range edges {
		for _, e := range own {
			if len(chosen) < maxPosted && !slices.Contains(chosen, e) {
				chosen = append(chosen, e)
			}
		}
	}
	if len(chosen)+len(d.posted) > 0 {
		d.board.Post(ctx, keysOf(chosen))
	}
	d.posted = chosen
}
