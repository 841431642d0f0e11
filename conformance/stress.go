package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func stressCases() []testCase {
	const rule = "under load, conflicting owners never hold a key together, and every waiter is served"
	mixed := func(via scope) func(*scene) {
		return func(s *scene) {
			stress(s, append(crowd(s, "A", s.locker()), via.open(s, via.name)))
		}
	}
	return slices.Concat(
		txLocks.gate(testCase{name: "stress/transactions", rule: rule, sessions: lockerSessions + 1, play: mixed(viaLockTx)}),
		connLocks.gate(testCase{name: "stress/connections", rule: rule, sessions: lockerSessions + connSessions, play: mixed(viaDoConn)}),
		[]testCase{
			{name: "stress/lockers", rule: rule, sessions: 2 * lockerSessions, play: func(s *scene) {
				stress(s, slices.Concat(crowd(s, "A", s.locker()), crowd(s, "B", s.locker())))
			}},
			{name: "stress/scopes", rule: rule, sessions: 4, play: func(s *scene) {
				polling := crowd(s, "A", s.locker(advisory.WithMaxConns(1)))
				stress(s, append(polling, sessionOwner(s, "a Session"), doTxOwner(s, "a transaction")))
			}},
		})
}

// crowd returns several owners that share the Locker l.
func crowd(s *scene, name string, l *advisory.Locker) []*owner {
	owners := make([]*owner, 4)
	for i := range owners {
		owners[i] = s.goroutineOf(l, fmt.Sprintf("goroutine %d of Locker %s", i, name))
	}
	return owners
}

func stress(s *scene, owners []*owner) {
	const rounds, longestHold = 25, 500 * time.Microsecond
	waits := []time.Duration{try, 2 * time.Millisecond, forever, forever}
	ks := s.keys(3)
	claims := ledger{s: s, holders: map[*owner][]backend.Lock{}}
	var workers sync.WaitGroup
	for _, o := range owners {
		workers.Go(func() {
			for range rounds {
				locks, wait := randomLocks(ks), waits[rand.N(len(waits))]
				if err := o.acquire(s.ctx, wait, locks); wait == forever || !errors.Is(err, backend.ErrBusy) {
					s.must(o.name+" asks for "+describeLocks(locks), err)
					claims.enter(o, locks)
					time.Sleep(rand.N(longestHold))
					claims.leave(o)
				}
				s.must(o.name+" releases", o.free())
			}
		})
	}
	s.step("%d owners each make %d random requests for keys %v", len(owners), rounds, ks)
	workers.Wait()
}

// randomLocks picks at least one of ks, in order.
func randomLocks(ks []keys.Key) (locks []backend.Lock) {
	surely := rand.N(len(ks))
	for i, k := range ks {
		if i == surely || rand.N(4) == 0 {
			locks = append(locks, backend.Lock{Key: k, Mode: modes[rand.N(len(modes))]})
		}
	}
	return locks
}

// ledger records who believes that it holds what.
type ledger struct {
	s       *scene
	mu      sync.Mutex
	holders map[*owner][]backend.Lock
}

func (l *ledger) enter(o *owner, locks []backend.Lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for rival, held := range l.holders {
		for _, mine := range locks {
			if slices.ContainsFunc(held, func(h backend.Lock) bool { return h.Key == mine.Key && h.Mode.Conflicts(mine.Mode) }) {
				l.s.fail("no conflicting holders",
					fmt.Sprintf("%s got %s while %s held %s", o.name, describeLocks(locks), rival.name, describeLocks(held)))
			}
		}
	}
	l.holders[o] = locks
}

func (l *ledger) leave(o *owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holders, o)
}
