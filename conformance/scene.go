package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/fnv"
)

const (
	// watchdog bounds a case, and longLease never runs out within it.
	watchdog  = time.Minute
	longLease = watchdog
	// patience bounds the wait for what should happen at once. Only a failing
	// case meets it, so it is long enough for any machine.
	patience = 10 * time.Second
	// moment is the length of a wait that is meant to run out, and the time
	// given to something that must not happen.
	moment = 30 * time.Millisecond
	// lockerSessions is each Locker's MaxConns: one to hold and one to wait.
	lockerSessions = 2
)

// scene is one run of one case. It owns all that the case opens and starts.
// A method that finds the rule broken ends the calling goroutine.
type scene struct {
	Fixture
	ctx        context.Context
	shortLease time.Duration

	ending     chan struct{} // closed when the case has passed or failed
	goroutines sync.WaitGroup
	broken     chan *violation // holds the first

	mu    sync.Mutex
	rule  string
	steps []string
	used  []keys.Key
}

// perform plays c under the watchdog, closes what it opened, and checks that
// nothing is left. It returns the rule that was checked, and nil if all is well.
func perform(c testCase, f Fixture, shortLease time.Duration) (string, *violation) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s := &scene{
		Fixture: f, ctx: ctx, rule: c.rule, shortLease: shortLease,
		ending: make(chan struct{}), broken: make(chan *violation, 1),
	}
	broken := s.watch(s.goroutines.Go, func() { c.play(s) })
	close(s.ending)
	if broken != nil {
		cancel()
		select {
		case <-inBackground(s.goroutines.Wait):
		case <-time.After(patience):
		}
		return broken.rule, broken
	}
	broken = s.watch(func(f func()) { go f() }, func() {
		s.step("close everything")
		s.goroutines.Wait()
		s.awaitNothingLeft()
	})
	if broken != nil {
		broken.rule = ruleNoLeak
	}
	return s.rule, broken
}

// watch runs part on a goroutine made by spawn, which it abandons if need be.
func (s *scene) watch(spawn func(func()), part func()) *violation {
	passed := make(chan struct{})
	spawn(func() {
		part()
		close(passed)
	})
	select {
	case broken := <-s.broken:
		return broken
	case <-time.After(watchdog):
		return s.violation("the case ends within "+watchdog.String(), "it hangs in its last step")
	case <-passed:
	}
	select {
	case broken := <-s.broken: // found by another goroutine
		return broken
	default:
		return nil
	}
}

func inBackground(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func (s *scene) awaitNothingLeft() {
	s.mu.Lock()
	used := slices.Compact(slices.SortedFunc(slices.Values(s.used), keys.Compare))
	s.mu.Unlock()
	if len(used) == 0 {
		return
	}
	s.await("the case's keys are free", func() (string, bool) {
		entries, err := s.Backend.Inspect(s.ctx, used)
		s.must("Inspect", err)
		return fmt.Sprintf("%+v", entries), len(entries) == 0
	})
	s.expectAllFree(used)
}

// atEnd runs undo when the case ends. All run at once, so that a holder's
// release can end a wait that another is stuck behind.
func (s *scene) atEnd(undo func() error) {
	s.goroutines.Go(func() {
		<-s.ending
		_ = undo() // A lost session fails to close. A leak is looked for afterwards.
	})
}

// checkInstead names the rule that the case goes on to check in place of its own.
func (s *scene) checkInstead(rule string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rule = rule
}

// step adds a line to the history that a failure shows.
func (s *scene) step(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, fmt.Sprintf(format, args...))
}

// begun ends the line of a step that has no outcome yet.
const begun = " ..."

// finishStep needs no second line if nothing has happened since the step began.
func (s *scene) finishStep(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.steps) - 1; last >= 0 && s.steps[last] == what+begun {
		s.steps = s.steps[:last]
	}
	s.steps = append(s.steps, what+": "+outcome(err))
}

func (s *scene) violation(expected, got string) *violation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &violation{rule: s.rule, expected: expected, got: got, steps: slices.Clone(s.steps)}
}

func (s *scene) fail(expected, got string) {
	select {
	case s.broken <- s.violation(expected, got):
	default:
	}
	runtime.Goexit()
}

// verify checks that what ended with want, which is nil for success.
func (s *scene) verify(what string, err, want error) {
	if !errors.Is(err, want) {
		s.fail(what+": "+outcome(want), outcome(err))
	}
}

// expect verifies a step that belongs in the history.
func (s *scene) expect(what string, err, want error) {
	s.verify(what, err, want)
	s.finishStep(what, err)
}

func (s *scene) must(what string, err error) { s.verify(what, err, nil) }

func (s *scene) expectError(what string, err error) {
	if err == nil {
		s.fail(what+": an error", outcome(nil))
	}
}

func outcome(err error) string {
	if err == nil {
		return "success"
	}
	return fmt.Sprintf("error %q", err)
}

func expectEqual[T comparable](s *scene, what string, got, want T) {
	if got != want {
		s.fail(fmt.Sprintf("%s: %v", what, want), fmt.Sprint(got))
	}
}

// await polls until look is satisfied. look also says what it saw.
func (s *scene) await(expected string, look func() (got string, ok bool)) {
	s.awaitWithin(patience, expected, look)
}

func (s *scene) awaitWithin(limit time.Duration, expected string, look func() (got string, ok bool)) {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, moment) {
		late := !time.Now().Before(deadline)
		got, ok := look()
		if ok {
			return
		}
		if late && limit > 0 {
			got += fmt.Sprintf(", still after %v", limit)
		}
		if late {
			s.fail(expected, got)
		}
		time.Sleep(pause)
	}
}

// receive waits for a value from c, or for its closing.
func receive[T any](s *scene, expected string, c <-chan T) (value T) {
	select {
	case value = <-c:
	case <-time.After(patience):
		s.fail(expected, fmt.Sprintf("nothing for %v", patience))
	}
	return value
}

// expectCause waits for ctx to end, and checks why it did.
func (s *scene) expectCause(ctx context.Context, what string, want error) {
	receive(s, what+" ends", ctx.Done())
	s.expect("the cause of "+what, context.Cause(ctx), want)
}

// own marks k as a key that no one else uses, and that must be free at the end.
func (s *scene) own(k keys.Key) keys.Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used = append(s.used, k)
	return k
}

func (s *scene) key() keys.Key { return s.own(keys.Int64(int64(rand.Uint64()))) }

// keys returns n keys of both forms, in locking order.
func (s *scene) keys(n int) []keys.Key {
	ks := make([]keys.Key, n)
	for i := range ks {
		if i%2 == 0 {
			ks[i] = s.key()
		} else {
			ks[i] = s.own(keys.Pair(int32(rand.Uint32()), int32(rand.Uint32())))
		}
	}
	slices.SortFunc(ks, keys.Compare)
	return ks
}

// name returns a lock name and the key that a Locker derives from it.
func (s *scene) name() (string, keys.Key) {
	name := fmt.Sprintf("conformance'; --\x00é %x", rand.Uint64())
	return name, s.own(fnv.Key64a(name))
}

func (s *scene) locker(opts ...advisory.Option) *advisory.Locker {
	return s.lockerOn(s.Backend, opts...)
}

func (s *scene) lockerOn(b backend.Backend, opts ...advisory.Option) *advisory.Locker {
	defaults := []advisory.Option{advisory.WithMaxConns(lockerSessions), advisory.WithLease(longLease), advisory.WithGrace(shortGrace)}
	l, err := advisory.New(b, append(defaults, opts...)...)
	s.must("advisory.New", err)
	s.atEnd(l.Close)
	return l
}

func (s *scene) lock(l *advisory.Locker, r advisory.Request) *advisory.Lock {
	held, err := l.Lock(s.ctx, r)
	s.expect("Lock", err, nil)
	return held
}

func (s *scene) session(l *advisory.Locker) *advisory.Session {
	session, err := l.Session(s.ctx)
	s.must("Locker.Session", err)
	s.atEnd(session.Close)
	return session
}

// begin names the level, because the database's default may be a stricter one.
func (s *scene) begin() *sql.Tx { return s.beginAt(sql.LevelReadCommitted) }

func (s *scene) beginAt(level sql.IsolationLevel) *sql.Tx {
	tx, err := s.DB.BeginTx(s.ctx, &sql.TxOptions{Isolation: level})
	s.must("BeginTx", err)
	s.atEnd(tx.Rollback)
	return tx
}

// exec passes no arguments, which keeps the statement out of a driver's cache
// and so works through any pooler.
func (s *scene) exec(tx *sql.Tx, statement string) sql.Result {
	result, err := tx.ExecContext(s.ctx, statement)
	s.expect(statement, err, nil)
	return result
}
