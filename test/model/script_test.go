package model

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

type op string

const (
	opConnect   op = "connect"
	opApply     op = "apply"
	opWait      op = "wait"
	opInterrupt op = "interrupt"
	opRenew     op = "renew"
	opClose     op = "close"
	opBegin     op = "begin"
	opLockTx    op = "lock"
	opCancel    op = "cancel"
	opExec      op = "exec"
	opCommit    op = "commit"
	opRollback  op = "rollback"
	opTerminate op = "terminate"
)

// A brief wait ends within its step, and a long one outlasts the script.
const brief, long = 3 * time.Millisecond, time.Hour

type step struct {
	actor          int
	op             op
	release, locks []backend.Lock
	options        backend.TxOptions
	isolation      sql.IsolationLevel
	target         int
	sql            string

	want state // what the fake showed afterwards
}

func (s step) String() string {
	return fmt.Sprintf("actor %d %s %s release=%v locks=%v options=%+v isolation=%v target=%d",
		s.actor, s.op, s.sql, s.release, s.locks, s.options, s.isolation, s.target)
}

// chooser picks a step that is legal in the fake's present state, and whose
// outcome on PostgreSQL depends neither on timing nor on the server's version.
type chooser struct {
	*rand.Rand
	world   *world
	tangled bool // prefer long waits
	now     state
	last    [allActors]step
	saved   [allActors]bool // whether its transaction has set a savepoint
	actor   int
}

func pick[T any](c *chooser, from ...T) T { return from[c.IntN(len(from))] }

func (c *chooser) oneIn(n int) bool { return c.IntN(n) == 0 }

// choose reports false if this seed gives no step.
func (c *chooser) choose(seed uint64) (s step, ok bool) {
	c.Rand = rand.New(rand.NewPCG(seed, 0))
	c.actor = c.IntN(allActors)
	switch a := &c.world.actors[c.actor]; {
	case c.now.outcomes[c.actor] == pending:
		return step{actor: c.actor, op: opCancel}, c.actor >= sessionActors && c.oneIn(25)
	case (a.conn != nil || a.tx != nil && !c.aborted()) && c.tangled && !c.oneIn(4):
		s = c.tanglingStep()
	case a.conn != nil:
		s = c.sessionStep()
	case a.tx != nil:
		s = c.txStep()
	case c.actor < sessionActors:
		s = step{op: opConnect}
	case c.oneIn(10):
		s = step{op: opBegin, isolation: pick(c, sql.LevelReadUncommitted, sql.LevelRepeatableRead, sql.LevelSerializable)}
	default:
		s = step{op: opBegin, isolation: pick(c, sql.LevelDefault, sql.LevelReadCommitted)}
	}
	s.actor = c.actor
	if s.op == opBegin {
		c.saved[c.actor] = false
	}
	if s.op == "" || c.unpredictable(s) {
		return s, false
	}
	c.last[c.actor] = s
	return s, true
}

func (c *chooser) aborted() bool {
	return slices.Contains([]string{"25P02", "3B001", "deadlock"}, c.now.outcomes[c.actor])
}

// tanglingStep waits for one more lock: the quickest way to a cycle.
func (c *chooser) tanglingStep() step {
	s := step{op: opWait, locks: c.someLocks()[:1], options: backend.TxOptions{Wait: long, AnyIsolation: true}}
	if c.actor >= sessionActors {
		s.op = opLockTx
	} else if slices.Contains(c.holds(), s.locks[0]) {
		return step{}
	}
	return s
}

func (c *chooser) sessionStep() step {
	held := c.holds()
	fresh := slices.DeleteFunc(c.someLocks(), func(l backend.Lock) bool { return slices.Contains(held, l) })
	release := slices.DeleteFunc(held, func(backend.Lock) bool { return c.oneIn(2) })
	switch n := c.IntN(100); {
	case n < 20:
		return step{op: opApply, locks: fresh}
	case n < 40:
		return step{op: opApply, release: release}
	case n < 50:
		return step{op: opApply, release: release, locks: fresh}
	case n < 85 && len(fresh) > 0:
		return step{op: opWait, locks: fresh[:1], options: backend.TxOptions{Wait: pick(c, brief, long, long, long)}}
	case n < 85:
		return step{}
	case n < 95:
		target := c.IntN(sessionActors)
		if c.now.outcomes[target] == pending && !c.oneIn(3) {
			return step{op: opInterrupt, target: target, locks: c.last[target].locks}
		}
		return step{op: opInterrupt, target: target, locks: c.someLocks()[:1]}
	}
	return step{op: pick(c, opRenew, opRenew, opClose, opClose, opTerminate)}
}

func (c *chooser) txStep() step {
	switch n := c.IntN(100); {
	case c.aborted() && !c.oneIn(4):
		return pick(c, step{op: opExec, sql: "ROLLBACK TO a"}, step{op: opCommit}, step{op: opRollback})
	case n < 55:
		return step{op: opLockTx, locks: c.someLocks(), options: backend.TxOptions{
			Wait: pick(c, 0, 0, brief, long, backend.Forever), AnyIsolation: c.oneIn(3),
		}}
	case n < 68 || n < 87 && !c.saved[c.actor] && !c.oneIn(8):
		c.saved[c.actor] = true
		return step{op: opExec, sql: "SAVEPOINT " + pick(c, "a", "a", "A", `"A"`)}
	case n < 87:
		verb := pick(c, "ROLLBACK TO", "rollback to savepoint", "ROLLBACK TO", "RELEASE", "RELEASE SAVEPOINT")
		return step{op: opExec, sql: verb + " " + pick(c, "a", "a", "a", `"a";`, `"A"`)}
	case n < 89:
		return step{op: opExec, sql: "SELECT 1"}
	case n < 99:
		return step{op: pick(c, opCommit, opRollback)}
	}
	return step{op: opTerminate}
}

// someLocks returns one lock or, less often, several, in locking order.
func (c *chooser) someLocks() []backend.Lock {
	chosen := c.Perm(len(scriptKeys))[:pick(c, 1, 1, 1, 1, 2, 3)]
	slices.Sort(chosen)
	var locks []backend.Lock
	for _, i := range chosen {
		// Readers are what make a queue's order matter.
		mode := pick(c, backend.Exclusive, backend.Shared, backend.Shared)
		locks = append(locks, backend.Lock{Key: scriptKeys[i], Mode: mode})
	}
	return locks
}

func (c *chooser) holds() (held []backend.Lock) {
	for _, e := range c.now.entries {
		if e.granted && e.actor == c.actor {
			held = append(held, e.Lock)
		}
	}
	return held
}

func (c *chooser) unpredictable(s step) bool {
	held := c.holds()
	if s.op == opApply || s.op == opLockTx && s.options.Wait == 0 {
		// A holder's try in the other mode yields to a waiter on 15, but not on 18.
		for _, e := range c.now.entries {
			for _, l := range s.locks {
				other := backend.Lock{Key: l.Key, Mode: 1 - l.Mode}
				if !e.granted && e.Key == l.Key && slices.Contains(held, other) && !slices.Contains(held, l) {
					return true
				}
			}
		}
	}
	if s.options.Wait == brief {
		// The timeout would race with the deadlock check.
		return len(held) > 0 && slices.Contains(c.now.outcomes[:], pending)
	}
	for i, last := range c.last {
		if c.now.outcomes[i] == pending && len(last.locks) > 1 {
			// Once woken, that actor races for its next key with whoever else is running.
			return s.options.Wait > 0 && len(s.locks) > 1 || len(s.release) > 0 && len(s.locks) > 0
		}
	}
	return false
}
