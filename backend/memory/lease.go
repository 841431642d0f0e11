package memory

import (
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// lease ends a session that has had no call to serve for a while. A nil lease
// never does. Backend.mu guards it, and is held by the callers of its methods.
type lease struct {
	length  time.Duration
	timer   *time.Timer
	served  time.Time // when the last call ended
	serving int
	stopped bool
}

func checkLease(length time.Duration) error {
	if length <= 0 {
		return fmt.Errorf("%w: a lease of %v is not positive", backend.ErrInvalid, length)
	}
	return nil
}

func (b *Backend) newLease(s *session, length time.Duration) *lease {
	l := &lease{length: length, served: time.Now()}
	l.timer = time.AfterFunc(length, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.stopped || s.ended != nil {
			return
		}
		if left := l.left(); left > 0 {
			l.timer.Reset(left)
		} else {
			b.kill(s, errLeaseExpired)
		}
	})
	return l
}

// left returns how soon the lease could run out.
func (l *lease) left() time.Duration {
	if l.serving > 0 {
		return l.length
	}
	return l.length - time.Since(l.served)
}

func (l *lease) beginCall() {
	if l != nil {
		l.serving++
	}
}

func (l *lease) endCall() {
	if l != nil {
		l.serving--
		l.served = time.Now()
	}
}

func (l *lease) stop() {
	if l != nil {
		l.stopped = true
		l.timer.Stop()
	}
}
