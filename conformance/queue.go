package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func queueCases() []testCase {
	return append(
		inEach(allScopes, "queue/reader-yields", "a new reader, even one that only tries, yields to a queued writer", 2, readerYields),
		testCase{
			name: "queue/local-reader-yields", rule: "a reader yields to a queued writer even where its Locker already shares the key",
			sessions: lockerSessions + 2, play: localReaderYields,
		},
		testCase{
			name: "queue/holder-tries", rule: "a holder's try in the other mode may pass a waiter or not, but reports what it did",
			sessions: 2, play: holderTries,
		},
		testCase{
			name: "queue/readers-wake-together", rule: "a release wakes every reader, if no writer waits",
			sessions: 4, play: readersWakeTogether,
		},
		testCase{
			name: "queue/leaver-unblocks", rule: "a waiter that leaves wakes those that it alone blocked",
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
		p.awaitsWaiter(o, held.Key, roles...)
	}
	return calls
}

// blocks takes held, and returns o's wait for that key in the mode asked.
func (p *peer) blocks(held backend.Lock, o *owner, asked backend.Mode) *call {
	p.takes(held)
	return p.lineUp(held, []*owner{o}, asked)[0]
}

func readerYields(s *scene, o *owner) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	writing := a.blocks(shared(k), b.owner, backend.Exclusive)
	o.isRefused(shared(k))
	reading := o.ask(forever, shared(k))
	a.awaitsWaiter(o, k, reader, waitingWriter, waitingReader)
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

// PostgreSQL 15 refuses this try and 18 grants it.
func holderTries(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	writing := a.blocks(shared(k), b.owner, backend.Exclusive)
	if upgrade := a.ask(try, exclusive(k)); upgrade.result() == nil {
		a.applies([]backend.Lock{shared(k)}, nil)
		time.Sleep(moment)
		writing.expectBlocked()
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
	calls := a.lineUp(exclusive(k), []*owner{s.connect("B").owner, s.connect("C").owner, s.connect("D").owner}, backend.Shared, backend.Shared, backend.Shared)
	a.releases()
	for _, reading := range calls {
		reading.expect(nil)
	}
	a.findsHeld(shared(k))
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
