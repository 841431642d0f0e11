package conformance

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func cancelCases() []testCase {
	const leaves = "a wait ends with its context, and leaves the server's queue"
	sessionLevel := []scope{viaLock, viaSession}
	return slices.Concat(
		inEach(publicScopes, "cancel/waiting", leaves, 1, func(s *scene, o *owner) {
			s.expect("the cancelled wait", cancelWait(s, o), context.Canceled)
		}),
		inEach([]scope{viaBackendTx, viaBackendConn}, "cancel/waiting", leaves, 1, func(s *scene, o *owner) {
			s.expectError("the cancelled wait", cancelWait(s, o))
		}),
		inEach(publicScopes, "cancel/beforehand", "a call whose context has ended takes nothing", 1, cancelledBeforehand),
		inEach(sessionLevel, "cancel/halfway", "a cancelled request gives back the keys that it had taken", 1, cancelledHalfway),
		inEach(sessionLevel, "cancel/keeps-other-locks", "a wait that ends with its context costs no lock that was held before", 1, deadlineKeepsLocks),
		inEach(sessionLevel, "cancel/race", "a wait cancelled as the lock is released either reports the grant or holds nothing", 1, cancelledAtRelease),
		[]testCase{
			{
				name: "cancel/after-grant", rule: "a Lock outlives the context that it was taken with",
				sessions: lockerSessions + 1, play: lockOutlivesContext,
			},
			{
				name: "cancel/interrupt", rule: "Interrupt ends a session's wait, and nothing else of that session",
				sessions: 2, play: interruptEndsWait,
			},
			{
				name: "cancel/interrupt-misses", rule: "Interrupt does nothing unless that session is queued for that key",
				sessions: 2, play: interruptMisses,
			},
		},
	)
}

func cancelWait(s *scene, o *owner) error {
	other, k := s.connect("another session"), s.key()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	other.takes(exclusive(k))
	asking := o.askUntil(ctx, forever, exclusive(k))
	other.awaitsWaiter(o, k, writer, waitingWriter)
	s.step("its context is cancelled")
	cancel()
	err := asking.result()
	other.awaits(k, writer)
	return err
}

func cancelledHalfway(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(2)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	other.takes(exclusive(k[1]))
	asking := o.askUntil(ctx, forever, exclusive(k[0]), exclusive(k[1]))
	other.awaits(k[0], writer)
	s.step("its context is cancelled")
	cancel()
	asking.expect(context.Canceled)
	other.awaitsFree(k[0])
	other.awaits(k[1], writer)
}

func cancelledBeforehand(s *scene, o *owner) {
	other, k := s.connect("another session"), s.key()
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	for _, wait := range []time.Duration{try, forever} {
		o.askUntil(ctx, wait, exclusive(k)).expect(context.Canceled)
		other.findsFree(k)
	}
}

func deadlineKeepsLocks(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(2)
	o.takes(exclusive(k[0]))
	other.takes(exclusive(k[1]))
	ctx, cancel := context.WithTimeout(s.ctx, moment)
	defer cancel()
	o.askUntil(ctx, forever, exclusive(k[1])).expect(context.DeadlineExceeded)
	other.awaits(k[1], writer)
	other.findsHeld(exclusive(k[0]))
	o.releases()
}

func cancelledAtRelease(s *scene, o *owner) {
	const rounds, spread = 20, 2 * time.Millisecond
	other := s.connect("another session")
	for range rounds {
		k := s.key()
		ctx, cancel := context.WithCancel(s.ctx)
		other.takes(exclusive(k))
		asking := o.askUntil(ctx, forever, exclusive(k))
		other.awaits(k, writer, waitingWriter)
		time.AfterFunc(rand.N(spread), cancel)
		time.Sleep(rand.N(spread))
		other.releases()
		other.expectGrantOrNothing(asking, k, context.Canceled)
		o.releases()
		other.awaitsFree(k)
	}
}

func lockOutlivesContext(s *scene) {
	other, k := s.connect("another session"), s.key()
	ctx, cancel := context.WithCancel(s.ctx)
	held, err := s.locker().Lock(ctx, advisory.Key(k))
	cancel()
	s.expect("Lock, whose context is then cancelled", err, nil)
	time.Sleep(moment)
	s.expect("the Lock's own context", held.Context().Err(), nil)
	other.findsHeld(exclusive(k))
	s.expect("Unlock", held.Unlock(), nil)
	s.expectError("the Lock's context after Unlock", held.Context().Err())
	other.takes(exclusive(k))
	s.expect("a second Unlock", held.Unlock(), nil)
	other.sees(k, writer)
}

func interruptEndsWait(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(3)
	pid := b.pid()
	b.takes(exclusive(k[0]))
	for i, mode := range modes {
		busy := k[1+i]
		asking := a.blocks(exclusive(busy), b.owner, mode)
		a.interrupt(pid, busy)
		asking.expect(backend.ErrBusy)
		a.sees(busy, writer)
		s.expect("B renews", b.renew(), nil)
	}
	a.findsHeld(exclusive(k[0]))
}

func interruptMisses(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(2)
	pid := b.pid()
	b.takes(exclusive(k[0]))
	a.interrupt(pid, k[1]) // too early
	asking := a.blocks(exclusive(k[1]), b.owner, backend.Exclusive)
	a.interrupt(pid, k[0])     // held, not awaited
	a.interrupt(a.pid(), k[1]) // the holder
	time.Sleep(moment)
	asking.expectBlocked()
	a.releases()
	asking.expect(nil)
	a.interrupt(pid, k[1]) // too late
	s.expect("B renews", b.renew(), nil)
	a.findsHeld(exclusive(k[1]))
}
