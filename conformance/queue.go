package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

// The rules are numbered as in the documentation of package backend.
func queueCases() []testCase {
	return append(
		inEach(allScopes, "queue/reader-yields", "queue rule 1: a new reader, even one that only tries, yields to a queued writer", 2, readerYields),
		testCase{
			name: "queue/local-reader-yields", rule: "a reader yields to a queued writer even where its Locker already shares the key",
			sessions: lockerSessions + 2, play: localReaderYields,
		},
		testCase{
			name: "queue/arrival-order", rule: "queue rule 2: sessions and transactions wait in one queue, in order of arrival",
			sessions: 4, play: servesInOrder,
		},
		testCase{
			name: "queue/holder-goes-ahead", rule: "queue rule 2: a holder's request goes ahead of the waiters that it blocks",
			sessions: 2, play: holderGoesAhead,
		},
		testCase{
			name: "queue/holder-tries", rule: "a holder's try in the other mode may pass a waiter or not, but reports what it did",
			sessions: 2, play: holderTries,
		},
		testCase{
			name: "queue/readers-wake-together", rule: "queue rule 3: a release wakes every waiter that nothing blocks",
			sessions: 4, play: readersWakeTogether,
		},
		testCase{
			name: "queue/wake-stops-at-writer", rule: "queue rule 3: a release wakes no waiter that conflicts with an earlier one",
			sessions: 4, play: wakeStopsAtWriter,
		},
		testCase{
			name: "queue/leaver-unblocks", rule: "queue rule 3: a waiter that leaves wakes those that it alone blocked",
			sessions: 3, play: leaverUnblocks,
		},
		testCase{
			name: "queue/goroutine-order", rule: "a Locker serves its goroutines in order of arrival",
			sessions: lockerSessions + 1, play: servesGoroutinesInOrder,
		},
	)
}

// lineUp queues each owner in turn, in its mode, behind held, which p holds.
func (p *peer) lineUp(held backend.Lock, owners []*owner, asked ...backend.Mode) []*call {
	roles := []role{holding(held.Mode)}
	calls := make([]*call, len(owners))
	for i, o := range owners {
		calls[i] = o.ask(forever, backend.Lock{Key: held.Key, Mode: asked[i]})
		roles = append(roles, waiting(asked[i]))
		p.awaits(held.Key, roles...)
	}
	return calls
}

// blocks takes held, and returns o's wait for that key in the mode asked.
func (p *peer) blocks(held backend.Lock, o *owner, asked backend.Mode) *call {
	p.takes(held)
	return p.lineUp(held, []*owner{o}, asked)[0]
}

// threeWaiters has a transaction between two sessions.
func (s *scene) threeWaiters() []*owner {
	return []*owner{s.connect("B").owner, backendTxOwner(s, "transaction C"), s.connect("D").owner}
}

func readerYields(s *scene, o *owner) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	writing := a.blocks(shared(k), b.owner, backend.Exclusive)
	o.isRefused(shared(k))
	reading := o.ask(forever, shared(k))
	a.awaits(k, reader, waitingWriter, waitingReader)
	a.releases()
	writing.expect(nil)
	reading.expectBlocked()
	b.releases()
	reading.expect(nil)
}

func localReaderYields(s *scene) {
	l, b, other, k := s.locker(), s.connect("a writer"), s.connect("another session"), s.key()
	first := s.goroutineOf(l, "goroutine A")
	first.takes(shared(k))
	writing := b.ask(forever, exclusive(k))
	other.awaits(k, reader, waitingWriter)
	time.Sleep(moment) // Readers that come just after a grant join without asking.
	s.goroutineOf(l, "goroutine B").isRefused(shared(k))
	first.releases()
	writing.expect(nil)
}

func servesInOrder(s *scene) {
	a, waiters, k := s.connect("A"), s.threeWaiters(), s.key()
	a.takes(exclusive(k))
	calls := a.lineUp(exclusive(k), waiters, backend.Exclusive, backend.Exclusive, backend.Exclusive)
	a.releases()
	for i, o := range waiters {
		calls[i].expect(nil)
		a.sees(k, append(slices.Repeat([]role{waitingWriter}, len(waiters)-1-i), writer)...)
		o.releases()
	}
}

func holderGoesAhead(s *scene) {
	a, b := s.connect("A"), s.connect("B")
	for i, held := range modes {
		k := s.key()
		writing := a.blocks(backend.Lock{Key: k, Mode: held}, b.owner, backend.Exclusive)
		a.ask(moment, backend.Lock{Key: k, Mode: modes[1-i]}).expect(nil)
		a.sees(k, writer, reader, waitingWriter)
		a.releases()
		writing.expect(nil)
	}
}

// PostgreSQL 15 refuses this try and 18 grants it.
func holderTries(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	writing := a.blocks(shared(k), b.owner, backend.Exclusive)
	if upgrade := a.ask(try, exclusive(k)); upgrade.result() == nil {
		a.sees(k, reader, writer, waitingWriter)
	} else {
		upgrade.expect(backend.ErrBusy)
		a.sees(k, reader, waitingWriter)
	}
	a.releases()
	writing.expect(nil)
}

func readersWakeTogether(s *scene) {
	a, k := s.connect("A"), s.key()
	a.takes(exclusive(k))
	calls := a.lineUp(exclusive(k), s.threeWaiters(), backend.Shared, backend.Shared, backend.Shared)
	a.releases()
	for _, reading := range calls {
		reading.expect(nil)
	}
	a.sees(k, reader, reader, reader)
}

func wakeStopsAtWriter(s *scene) {
	a, waiters, k := s.connect("A"), s.threeWaiters(), s.key()
	a.takes(exclusive(k))
	calls := a.lineUp(exclusive(k), waiters, backend.Shared, backend.Exclusive, backend.Shared)
	a.releases()
	for i, roles := range [][]role{{reader, waitingWriter, waitingReader}, {writer, waitingReader}, {reader}} {
		calls[i].expect(nil)
		a.sees(k, roles...)
		waiters[i].releases()
	}
}

func leaverUnblocks(s *scene) {
	a, b, c, k := s.connect("A"), s.connect("B"), s.connect("C"), s.key()
	leaver := b.pid()
	a.takes(shared(k))
	calls := a.lineUp(shared(k), []*owner{b.owner, c.owner}, backend.Exclusive, backend.Shared)
	a.interrupt(leaver, k)
	calls[0].expect(backend.ErrBusy)
	calls[1].expect(nil)
	a.sees(k, reader, reader)
}

// watchedLocker also returns a channel with a value for each call that has begun to wait.
func (s *scene) watchedLocker() (*advisory.Locker, <-chan struct{}) {
	queued := make(chan struct{})
	return s.locker(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Waiting {
			s.goroutines.Go(func() {
				select {
				case queued <- struct{}{}:
				case <-s.ending:
				}
			})
		}
	})), queued
}

func servesGoroutinesInOrder(s *scene) {
	const goroutines = 8
	l, queued := s.watchedLocker()
	other, k := s.connect("another session"), s.key()
	other.takes(exclusive(k))
	served := make(chan int, goroutines)
	var calls []*call
	for i := range goroutines {
		calls = append(calls, s.start(fmt.Sprintf("goroutine %d calls Do", i), func() error {
			return l.Do(s.ctx, advisory.Key(k), func(context.Context) error {
				served <- i
				return nil
			})
		}))
		receive(s, "the goroutine waits", queued)
	}
	other.releases()
	for i, doing := range calls {
		doing.expect(nil)
		expectEqual(s, "the next goroutine served", <-served, i)
	}
}
