//go:build unix

package fault

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// The ledger counts up for each key, by a read and a later write, so a stale
// commit shows as a repeated number. Guard orders guarded transactions only
// among themselves, so they have a book apart from that of DoTx and DoConn.
const (
	createLedger = `CREATE TABLE ledger (book int, k int, n int)`
	indexLedger  = `CREATE INDEX by_number ON ledger (book, k, n)`

	guardedBook    = 1
	connectionBook = 2
)

// shortestStall is the least gap in a process's running that it records.
const shortestStall = 100 * time.Millisecond

func init() { testenv.Role("chaos worker", playChaosWorker) }

// workshop is one process of the chaos test.
type workshop struct {
	client
	victim uint8
	driver string
	pooled bool
	spans  *diary[span]
}

// playChaosWorker works until its first line of input. It keeps its Locker open
// until the input ends, since Close would hide a leaked lock.
func playChaosWorker(args []string) error {
	c, clientErr := childClient(args, advisory.WithObserver(traceCall))
	dir := args[3]
	seed, seedErr := strconv.ParseUint(args[4], 10, 64)
	victim, victimErr := strconv.ParseUint(args[5], 10, 8)
	pooled, pooledErr := strconv.ParseBool(args[6])
	spans, spansErr := newDiary[span](dir, spanFiles)
	stalls, stallsErr := newDiary[stall](dir, stallFiles)
	if err := errors.Join(clientErr, seedErr, victimErr, pooledErr, spansErr, stallsErr); err != nil {
		return err
	}
	w := workshop{client: c, victim: uint8(victim), driver: args[0], pooled: pooled, spans: spans}
	c.db.SetMaxIdleConns(8)

	working, stop := context.WithCancel(context.Background())
	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	var workers sync.WaitGroup
	go repeatOrExit(watching, w.stallWatch(stalls))
	for i, next := range workerKinds() {
		rng := rand.New(rand.NewPCG(seed, uint64(i)))
		workers.Go(func() {
			repeatOrExit(working, func() error {
				_, wrong := w.perform(w.adapt(next(rng)))
				return wrong
			})
		})
	}
	input := bufio.NewScanner(os.Stdin)
	input.Scan()
	stop()
	workers.Wait()
	if err := w.proveWorking(); err != nil {
		return err
	}
	fmt.Println("stopped")

	input.Scan()
	stopWatching()
	if err := errors.Join(c.Close(), c.db.Close()); err != nil {
		return err
	}
	return retry(func() error {
		if open := c.db.Stats().OpenConnections; open > 0 {
			return fmt.Errorf("%d connections are still open", open)
		}
		return goleak.Find()
	})
}

// repeatOrExit exits as soon as step fails, or a SIGKILL could hide the failure.
func repeatOrExit(ctx context.Context, step func() error) {
	for ctx.Err() == nil {
		if err := step(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

// stallWatch returns a step that notices when the process has not run, whether for a signal or for want of a core.
func (w workshop) stallWatch(stalls *diary[stall]) func() error {
	last := thisMoment()
	return func() error {
		time.Sleep(shortestStall / 10)
		gap := stall{From: last, To: thisMoment(), Victim: w.victim}
		if last = gap.To; gap.To-gap.From < shortestStall {
			return nil
		}
		return stalls.reserve(gap).update(func(*stall) {})
	}
}

func retry(attempt func() error) error {
	deadline := time.Now().Add(testenv.Timeout * 2 / 3)
	for {
		if err := attempt(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (w workshop) proveWorking() error {
	return retry(func() error { return errors.Join(w.perform(everyKeyTask())) })
}

// adapt leaves out what this process's deployment refuses.
func (w workshop) adapt(t task) task {
	if w.pooled && t.style.name == viaDoConn.name {
		t.style = viaDoTx
	}
	fences := !t.shared && slices.ContainsFunc(fencedStyles, t.style.is)
	t.token = t.token && fences
	t.guard = t.guard && fences && w.driver != testenv.MySQLDriver
	if t.guard || t.token {
		// A deadline that ended the holder's context would hide when it is told of a loss.
		t.timeout, t.within = longTimeout, min(t.within, t.timeout)
	}
	return t
}

// callTrace is what the Observer has heard of a call's latest attempt. Lead makes several.
type callTrace struct {
	called, waiting moment
	waitingFor      keys.Key
}

type traceKey struct{}

func traceCall(ctx context.Context, e advisory.Event) {
	trace, ok := ctx.Value(traceKey{}).(*callTrace)
	switch {
	case !ok:
	case e.Kind == advisory.Waiting:
		trace.waiting, trace.waitingFor = thisMoment(), e.Key
	case e.Kind == advisory.Busy, e.Kind == advisory.Failed:
		*trace = callTrace{called: thisMoment()}
	}
}

// perform makes one call and records its work. It returns the call's own
// result, and separately anything that no fault excuses.
func (w workshop) perform(t task) (result, wrong error) {
	trace := &callTrace{called: thisMoment()}
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), traceKey{}, trace), t.timeout)
	defer cancel()
	h, err := t.style.take(ctx, w.client, t.request())
	if err != nil {
		if wrong = inexcusable(err); wrong == nil && !errors.Is(err, advisory.ErrBusy) {
			time.Sleep(10 * time.Millisecond) // spare a server that is starting
		}
		return err, wrong
	}

	record := w.spans.reserve(w.spansOf(t, h, trace)...)
	if h.conn != nil {
		wrong = w.workOnConnection(t, h, record)
		return h.end(), wrong
	}
	wrong = w.workBesideSession(t, h, record)
	told := hasLost(h)
	result = h.end()
	switch {
	case told && result == nil:
		return nil, fmt.Errorf("%s confirmed a lock after reporting its loss", t.style.name)
	case result != nil && !errors.Is(result, advisory.ErrLost):
		return result, fmt.Errorf("a release failed, and not with ErrLost: %w", result)
	}
	return result, errors.Join(wrong, record.update(func(s *span) { s.Confirmed = result == nil }))
}

// inexcusable returns err if no fault could have caused it.
func inexcusable(err error) error {
	for _, never := range []error{advisory.ErrDeadlock, advisory.ErrLimit, advisory.ErrUnsupported, advisory.ErrInvalid, advisory.ErrClosed} {
		if errors.Is(err, never) {
			return err
		}
	}
	return nil
}

func hasLost(h hold) bool { return errors.Is(context.Cause(h.ctx), advisory.ErrLost) }

func (w workshop) spansOf(t task, h hold, trace *callTrace) []span {
	spans, began := make([]span, len(t.keys)), thisMoment()
	for i, k := range t.keys {
		spans[i] = span{
			Called: trace.called, Began: began, Key: k, Victim: w.victim, Style: uint8(slices.IndexFunc(chaosStyles, t.style.is)),
			Shared: t.shared, OnConnection: h.conn != nil, First: i == 0,
		}
		if trace.waitingFor == keys.Int64(int64(k)) {
			spans[i].Waiting = trace.waiting
		}
	}
	return spans
}

// workOnConnection extends its span with each statement that succeeds.
func (w workshop) workOnConnection(t task, h hold, record *entry[span]) (wrong error) {
	w.addToLedger(h.conn, connectionBook, t, func() { time.Sleep(t.work) }, func(sent moment) {
		wrong = record.update(func(s *span) { s.Ended, s.Confirmed = sent, true })
	})
	return wrong
}

// workBesideSession never passes the lock's context to the database, so that only Guard and Token stop it.
func (w workshop) workBesideSession(t task, h hold, record *entry[span]) error {
	var stopped atomic.Bool
	if t.work > 0 || t.token || t.guard {
		_ = record.update(func(*span) {}) // the last update reports any failure
		defer context.AfterFunc(h.ctx, func() {
			if now := thisMoment(); hasLost(h) && !stopped.Load() {
				_ = record.update(func(s *span) { s.Told = now })
			}
		})()
	}
	deaf := context.WithoutCancel(h.ctx)
	var wrong error
	if t.guard {
		wrong = w.guardedWrite(deaf, t, h, record)
	} else {
		t.workUnder(h, func() {})
	}
	if t.token { // asked for late, when a successor may have its own already
		if token, err := advisory.Token(deaf); err == nil {
			_ = record.update(func(s *span) { s.Token = token })
		}
	}
	stopped.Store(true)
	return errors.Join(wrong, record.update(func(s *span) { s.Ended = thisMoment() }))
}

// workUnder takes t's time. A stubborn holder then outstays the grace, and calls keepAlive meanwhile.
func (t task) workUnder(h hold, keepAlive func()) {
	if t.work == 0 {
		return
	}
	select {
	case <-time.After(t.work):
	case <-h.ctx.Done():
		time.Sleep(timeToStop)
	}
	if t.stubborn && hasLost(h) {
		for range 5 {
			keepAlive()
			time.Sleep(defaultGrace / 4)
		}
	}
}

// guardedWrite returns only what no fault excuses. The ledger shows what was committed.
func (w workshop) guardedWrite(ctx context.Context, t task, h hold, record *entry[span]) error {
	tx, err := w.db.Begin()
	if err != nil {
		return nil
	}
	defer tx.Rollback()
	switch err := advisory.Guard(ctx, tx); {
	case errors.Is(err, advisory.ErrInvalid):
		return record.update(func(s *span) { s.Misplaced = true })
	case err != nil:
		return inexcusable(err)
	}
	work := func() { t.workUnder(h, func() { _, _ = tx.Exec(`SELECT 1`) }) }
	w.addToLedger(tx, guardedBook, t, work, func(moment) {})
	_ = tx.Commit()
	return nil
}

// addToLedger reads the last number of t's first key, works, and unless t is
// shared writes the next. It stops at a statement that fails.
func (w workshop) addToLedger(on connection, book int, t task, work func(), succeeded func(sent moment)) {
	var options []any
	if w.driver == "pgx" {
		options = []any{pgx.QueryExecModeSimpleProtocol} // its cached statements do not survive a pooler
	}
	var last int
	sent, query := thisMoment(), fmt.Sprintf(`SELECT coalesce(max(n), 0) FROM ledger WHERE book = %d AND k = %d`, book, t.keys[0])
	if on.QueryRowContext(context.Background(), query, options...).Scan(&last) != nil {
		return
	}
	succeeded(sent)
	if work(); t.shared {
		return
	}
	sent = thisMoment()
	if _, err := on.ExecContext(context.Background(), fmt.Sprintf(`INSERT INTO ledger VALUES (%d, %d, %d)`, book, t.keys[0], last+1)); err == nil {
		succeeded(sent)
	}
}
