// Package conformance checks that locks keep their promises on a given
// driver, pooler, server or backend.
//
// [RunSQL] checks a PostgreSQL deployment, [RunMySQL] one of MySQL or MariaDB,
// [Run] any [backend.Backend], and [RunDeriver] an application's lock names.
// Each case checks one rule, of package backend's contract or of package
// advisory on top of it. A failure gives the rule, what was expected, what
// happened, and the steps before it.
//
// The suite is safe on a database that others use. Its keys are random, save a
// few extreme values that it holds briefly in shared mode. It creates nothing,
// and ends only sessions that it opened.
package conformance

import (
	"cmp"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lockkit/lockkit/backend"
)

// MinSessions is how many sessions the largest case has open at once.
const MinSessions = 4

// Harness connects [Run] to a backend.
type Harness struct {
	// Open is called for each case, concurrently. The fixtures may be separate
	// databases or all the same one. Register any clean-up with t.
	Open func(t *testing.T) Fixture

	// MaxSessions bounds the sessions and transactions that all cases together
	// have open. It is at least [MinSessions], or zero for no bound.
	MaxSessions int

	// VirtualTime runs each case, with its call of Open, in a testing/synctest
	// bubble, where waiting takes no real time. It suits a backend that does no I/O.
	VirtualTime bool
}

// Fixture is one database. Every field but Failover is required.
type Fixture struct {
	// Backend is the backend under test.
	Backend backend.Backend

	// DB has the connections and transactions that Backend locks. They must
	// take isolation levels and "SELECT 1", and where there are transaction
	// locks, SAVEPOINT, ROLLBACK TO SAVEPOINT and RELEASE SAVEPOINT.
	DB *sql.DB

	// Terminate ends the session or transaction behind an entry from the
	// server's side, as an operator would. It may return before that is
	// done, and may use one session meanwhile.
	Terminate func(backend.Entry) error

	// Failover promotes a standby and moves the address to it, while the old
	// primary goes on answering its open sessions. Only the cases named
	// "failover/..." call it, once each, and need a database to themselves.
	// If it is nil they check that no failover is reported.
	Failover func() error
}

// Run checks a backend against every rule of package backend, with a subtest
// for each case. The cases run concurrently, whatever go test's -parallel says,
// and Run returns when all have ended.
//
// No case is skipped. Where the backend refuses an optional feature, that
// feature's cases check the refusal, and say so in their logs.
func Run(t *testing.T, h Harness) {
	t.Helper()
	h.validate(t)
	h.run(t, allCases())
}

// RunAsPostgres is [Run] for a backend that stands for PostgreSQL, as the fake
// does. It also requires transaction locks, a listing of every key, and
// PostgreSQL's order of waiters.
func RunAsPostgres(t *testing.T, h Harness) {
	t.Helper()
	h.validate(t)
	h.run(t, slices.Concat(allCases(), postgresRuleCases()))
}

func (h Harness) validate(t *testing.T) {
	t.Helper()
	if h.Open == nil {
		t.Fatal("conformance: Harness.Open is nil")
	}
	if h.MaxSessions != 0 && h.MaxSessions < MinSessions {
		t.Fatalf("conformance: the suite needs %d connections at once, and is allowed %d", MinSessions, h.MaxSessions)
	}
}

// testCase checks one rule.
type testCase struct {
	name string
	rule string
	// sessions is the most that play has open at once, at most MinSessions.
	sessions int
	play     func(*scene)
	// racesLease marks a case that needs scene.shortLease to outlast any stall
	// of the machine.
	racesLease bool
}

// allCases lists the slow topics first, so that the quick ones fill the gaps.
func allCases() []testCase {
	return slices.Concat(
		failoverCases(), leaseCases(), deadlockCases(), deathCases(), graceCases(), guardCases(), tokenCases(),
		connectionCases(), lossCases(), stressCases(),
		exclusionCases(), keyCases(), connCases(), reentrancyCases(), severalCases(),
		queueCases(), transactionCases(), cancelCases(), callbackCases(),
		inspectCases(), limitCases(), closeCases(),
	)
}

func (h Harness) run(t *testing.T, cases []testCase) {
	free := semaphore.NewWeighted(int64(cmp.Or(h.MaxSessions, math.MaxInt)))
	var running sync.WaitGroup
	defer running.Wait()
	for _, c := range cases {
		if err := free.Acquire(t.Context(), int64(c.sessions)); err != nil {
			t.Fatal(err)
		}
		running.Go(func() {
			defer free.Release(int64(c.sessions))
			t.Run(c.name, func(t *testing.T) {
				if h.VirtualTime {
					inBubble(t, func(t *testing.T) { h.check(t, c) })
				} else {
					h.check(t, c)
				}
			})
		})
	}
}

func (h Harness) check(t *testing.T, c testCase) {
	// A stalled machine rightly loses a short lease. A wrong backend fails
	// with a longer one too. Some servers count a lease in whole seconds.
	const shortest, longest = time.Second, 4 * time.Second
	for lease := shortest; ; lease *= 2 {
		fixture := h.Open(t)
		if fixture.Backend == nil || fixture.DB == nil || fixture.Terminate == nil {
			t.Fatal("conformance: Harness.Open must set Backend, DB and Terminate")
		}
		checked, broken := perform(c, fixture, lease)
		if broken == nil {
			if checked != c.rule {
				t.Logf("not offered here; checked instead: %s", checked)
			}
			return
		}
		if !c.racesLease || lease == longest {
			t.Fatal(broken)
		}
		t.Logf("trying a longer lease than %v, with which it got: %s", lease, broken.got)
	}
}

// inBubble turns synctest's panic over a blocked goroutine into one failure.
func inBubble(t *testing.T, test func(*testing.T)) {
	defer func() {
		if blocked := recover(); blocked != nil {
			t.Error(&violation{rule: ruleNoGoroutine, expected: "no goroutine left", got: fmt.Sprint(blocked)})
		}
	}()
	synctest.Test(t, test)
}
