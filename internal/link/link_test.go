package link

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

const testLease = 10 * time.Second

// errandOwner holds a lock, as far as its link knows, and runs errands.
type errandOwner struct {
	*Link
	errands Errands
	cause   error
}

func (o *errandOwner) Work(time.Duration) bool {
	if o.errands.Len() == 0 {
		return false
	}
	o.errands.Take(o.Link)
	o.errands.Run(o.Link)
	return true
}

func (o *errandOwner) Tick(time.Duration) time.Duration { return backend.Forever }
func (o *errandOwner) HoldsLocks() bool                 { return true }
func (o *errandOwner) Retired(_ State, cause error)     { o.cause = cause }
func (o *errandOwner) Gone(error)                       {}

// withLink calls test with the mutex held, and a way to make a call that takes so long.
func withLink(t *testing.T, test func(t *testing.T, fake *memory.Backend, o *errandOwner, callTaking func(time.Duration) error)) {
	synctest.Test(t, func(t *testing.T) {
		fake, o := memory.New(), new(errandOwner)
		f := NewFleet(fake, Config{Lease: testLease, Grace: time.Second, MaxConns: 1})
		f.Lock()
		defer f.Unlock()
		defer f.Close(errRetired)
		o.Link = f.Open(o, f.Now())
		callTaking := func(d time.Duration) error {
			e := o.errands.Add(func(l *Link) error {
				return l.call(func() error {
					time.Sleep(d)
					return nil
				})
			}, f.Now())
			o.Rouse()
			return e.Await(t.Context(), f.Monitor)
		}
		if err := callTaking(0); err != nil {
			t.Fatal(err)
		}
		test(t, fake, o, callTaking)
	})
}

// A process that thaws may run the goroutine before the timer.
func TestAnswerThatComesTooLateIsALossThoughTheTimerIsLate(t *testing.T) {
	withLink(t, func(t *testing.T, _ *memory.Backend, o *errandOwner, callTaking func(time.Duration) error) {
		o.timer.Stop()
		if err := callTaking(o.fleet.Terms.Trust - 1); err != nil {
			t.Fatalf("an answer just in time: %v", err)
		}
		if err := callTaking(o.fleet.Terms.Trust); !errors.Is(err, backend.ErrLost) || !errors.Is(o.cause, backend.ErrLost) {
			t.Errorf("the call got %v and the owner %v, want ErrLost", err, o.cause)
		}
	})
}

func TestTrustEndsThoughTheTimerIsLate(t *testing.T) {
	withLink(t, func(t *testing.T, _ *memory.Backend, o *errandOwner, _ func(time.Duration) error) {
		f := o.fleet
		o.timer.Stop()
		if f.Pause(f.Now()+f.Terms.Trust, nil); !o.Ready() || o.Trusted(f.Now()) {
			t.Errorf("Ready is %t and Trusted %t, want true and false", o.Ready(), o.Trusted(f.Now()))
		}
	})
}

func TestHeartbeatsKeepAnIdleLinkUntilTheAddressMoves(t *testing.T) {
	withLink(t, func(t *testing.T, fake *memory.Backend, o *errandOwner, _ func(time.Duration) error) {
		f := o.fleet
		if f.Pause(f.Now()+3*testLease, nil); o.cause != nil {
			t.Fatal(o.cause)
		}
		fake.Failover()
		if f.Pause(f.Now()+f.Terms.Margin()+f.Terms.Heartbeat, nil); o.cause != errMoved {
			t.Errorf("the owner was told %v, want %v", o.cause, errMoved)
		}
	})
}
