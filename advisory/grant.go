package advisory

import (
	"sync"
	"time"
)

// reportPatience is how long a release waits for the report of a loss that is
// under way. It cannot wait for ever, since the observer may be its caller.
const reportPatience = 100 * time.Millisecond

// grant pairs a Granted event with exactly one Released or Lost. It is nil for
// a call that is not observed, and its methods then do nothing.
type grant struct {
	call *call

	// mu keeps a loss, which comes from another goroutine, in order with the rest.
	mu        sync.Mutex
	from, to  int
	at        time.Time
	earlyLoss error         // came before the grant was announced
	reported  chan struct{} // made when the end is first reported, and closed when that is done
}

func (c *call) newGrant() *grant {
	if c.began.IsZero() {
		return nil
	}
	return &grant{call: c}
}

// announce reports the grant of the call's locks [from, to).
func (g *grant) announce(from, to int) {
	if g == nil {
		return
	}
	now := time.Now()
	g.call.emit(Granted, from, to, now.Sub(g.call.began), 0, nil)
	g.mu.Lock()
	g.from, g.to, g.at = from, to, now
	loss := g.earlyLoss
	g.mu.Unlock()
	if loss != nil {
		g.end(loss)
	}
}

// end reports the end of the hold, once: as a loss, unless loss is nil.
func (g *grant) end(loss error) {
	if g == nil {
		return
	}
	g.mu.Lock()
	at, underWay := g.at, g.reported
	if at.IsZero() {
		g.earlyLoss = loss
	} else if underWay == nil {
		g.reported = make(chan struct{})
		defer close(g.reported)
	}
	g.mu.Unlock()
	switch {
	case underWay != nil:
		select {
		case <-underWay:
		case <-time.After(reportPatience):
		}
	case at.IsZero():
	case loss != nil:
		g.call.emit(Lost, g.from, g.to, at.Sub(g.call.began), time.Since(at), loss)
	default:
		g.call.emit(Released, g.from, g.to, at.Sub(g.call.began), time.Since(at), nil)
	}
}

// orUndo runs report, which calls the observer, and undoes the grant if that panics.
func orUndo(report, undo func()) {
	reported := false
	defer func() {
		if !reported {
			undo()
		}
	}()
	report()
	reported = true
}
