package conformance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys/fnv"
)

func callbackCases() []testCase {
	const sessions = lockerSessions + 1
	return []testCase{
		{
			name: "callback/result", rule: "Do runs its callback once, frees the lock, and passes on an error or a panic as it is",
			sessions: sessions, play: doPassesOnResult,
		},
		{
			name: "callback/outlives-context", rule: "a callback keeps its lock until it returns, even when its context has ended",
			sessions: sessions, play: callbackKeepsLock,
		},
		{
			name: "callback/slots", rule: "Slot admits as many owners as it has slots, and a waiter gets whichever comes free",
			sessions: sessions, play: slotsCount,
		},
	}
}

func doPassesOnResult(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	mine, runs := errors.New("the callback's own error"), 0
	err := l.Do(s.ctx, advisory.Key(k), func(context.Context) error {
		runs++
		return mine
	})
	expectEqual(s, "Do's result", err, mine)
	expectEqual(s, "runs of the callback", runs, 1)
	other.findsFree(k)

	func() {
		defer func() { err, _ = recover().(error) }()
		_ = l.Do(s.ctx, advisory.Key(k), func(context.Context) error { panic(mine) })
	}()
	expectEqual(s, "Do's panic", err, mine)
	other.findsFree(k)
}

func callbackKeepsLock(s *scene) {
	other, k := s.connect("another session"), s.key()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	doing, inner := s.do(ctx, s.locker(), advisory.Key(k))
	cancel()
	s.expectCause(inner, "the callback's context", context.Canceled)
	time.Sleep(moment)
	other.isRefused(shared(k))
	s.expect("Do", doing.leave(), nil)
	other.findsFree(k)
}

func slotsCount(s *scene) {
	l, queued := s.watchedLocker()
	other := s.connect("another session")
	name, _ := s.name()
	slots := advisory.Slot(name, 2)
	first, second := s.own(fnv.Key64a(name+"#0")), s.own(fnv.Key64a(name+"#1"))
	other.takes(exclusive(second))
	_, err := l.TryLock(s.ctx, slots)
	s.expect("TryLock with one slot free", err, nil)
	other.findsHeld(exclusive(first))
	_, err = l.TryLock(s.ctx, slots)
	s.expect("TryLock with no slot free", err, advisory.ErrBusy)

	asking := s.start("Do with no slot free", func() error {
		return l.Do(s.ctx, slots, func(ctx context.Context) error {
			if slot, ok := advisory.SlotOf(ctx); !ok || slot != 1 {
				return fmt.Errorf("SlotOf is %d, %t where slot 1 came free", slot, ok)
			}
			return nil
		})
	})
	receive(s, "Do waits", queued)
	other.releases()
	asking.expect(nil)
}
