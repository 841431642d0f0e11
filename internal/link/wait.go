package link

import (
	"errors"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	// interruptAfter is how long a wait is left to end by itself. One that is
	// about to be granted would make an interrupt miss, and the server log it.
	interruptAfter = 10 * time.Millisecond
	// dropAfter is how long interrupts are tried before a link that can be
	// spared is given up instead. The wait must be gone within two seconds.
	dropAfter = 1500 * time.Millisecond
)

var errUninterruptible = errors.New("an abandoned wait could not be interrupted")

// wait is one slice of waiting in the server's queue.
type wait struct {
	lock            backend.Lock
	began, ends     time.Duration
	pid             int  // zero until it is known
	cut, disposable bool // see CutShort
	interrupts      *time.Timer
}

// Waiting reports whether l is in the server's queue, or about to be.
func (l *Link) Waiting() bool { return l.wait != nil }

// Wait is [backend.Conn.Wait], and is called on the link's goroutine.
func (l *Link) Wait(lock backend.Lock, slice, waited time.Duration) (won bool, err error) {
	f := l.fleet
	w := &wait{lock: lock, began: f.Now(), ends: f.Now() + slice}
	l.wait = w
	defer func() {
		if l.wait = nil; w.interrupts != nil {
			w.interrupts.Stop()
		}
		f.progress.Notify()
	}()
	if w.pid, err = l.PID(); err != nil || w.cut {
		return false, err
	}
	if !l.owner.HoldsLocks() {
		l.lease.Waiting(f.Now(), slice)
	}
	sent, err := l.send(func() (err error) {
		won, err = l.conn.Wait(lock, slice, waited)
		return err
	})
	w.pid = 0 // there is nothing left to interrupt
	// The server's lease began when the wait ended, which may have been at
	// once. After a long wait that leaves too little to hand to a holder.
	if f.Now()-sent > f.Terms.Heartbeat {
		if failure := l.renew(); failure != nil {
			return won && l.Ready(), errors.Join(err, l.cause)
		}
		return won, err
	}
	if won {
		l.lease.RenewSoon() // while the holder works, rather than when it releases
	}
	return won, l.answered(sent, err)
}

// CutShort ends the wait in progress early, from another link, since nobody
// wants its answer. A disposable link is given up if that does not work.
func (l *Link) CutShort(disposable bool) {
	w, f := l.wait, l.fleet
	if w == nil {
		return
	}
	if w.disposable = w.disposable || disposable; w.cut {
		return
	}
	w.cut = true
	pause, dropAt := interruptAfter, f.Now()+dropAfter
	var last *Errand
	// An interrupt that comes before the wait has queued does nothing, so it repeats.
	w.interrupts = f.After(w.began+pause-f.Now(), func(now time.Duration) {
		if l.wait != w || l.state == Gone {
			return
		}
		if w.disposable && now >= dropAt {
			l.giveUp(errUninterruptible, errUninterruptible)
			return
		}
		pause = min(2*pause, dropAfter/6)
		w.interrupts.Reset(pause)
		refused := last != nil && last.Finished() && last.err != nil && !errors.Is(last.err, backend.ErrLost)
		if endsSoon := w.ends-now <= interruptAfter; endsSoon || refused || last != nil && !last.Finished() {
			return
		}
		last = f.OnAnyLink(func(other *Link) error {
			pid := w.pid
			if pid == 0 {
				return nil
			}
			return other.call(func() error { return other.conn.Interrupt(pid, w.lock.Key) })
		})
	})
}
