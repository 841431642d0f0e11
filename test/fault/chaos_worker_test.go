//go:build unix

package fault

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.uber.org/goleak"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	chaosKeys = 512
	// hotKeys, the first ones, nearly always have a queue.
	hotKeys = 8
	// slowKeys, the last ones, are held for long enough that every fault finds a holder and a waiter.
	slowKeys = 4

	// Patient workers all end up behind a frozen holder; hasty ones keep the batches full meanwhile.
	patientWorkers = 6
	hastyWorkers   = 16

	cellsFile      = "cells"
	historyPattern = "history-*"
)

func init() { testenv.Role("chaos worker", playChaosWorker) }

// workshop is one process of the chaos test. The data is in a file, so that it
// can be reached by a holder that has lost the database.
type workshop struct {
	client
	cells, history *os.File
}

// playChaosWorker works until its first line of input. It keeps its Locker open
// until the input ends, since Close would hide a leaked lock.
func playChaosWorker(args []string) error {
	c, err := childClient(args)
	if err != nil {
		return err
	}
	dir := args[3]
	seed, seedErr := strconv.ParseUint(args[4], 10, 64)
	cells, cellsErr := os.OpenFile(filepath.Join(dir, cellsFile), os.O_RDWR, 0)
	history, historyErr := os.CreateTemp(dir, historyPattern)
	if err := errors.Join(seedErr, cellsErr, historyErr); err != nil {
		return err
	}
	w := workshop{client: c, cells: cells, history: history}
	c.db.SetMaxIdleConns(4)

	running, stop := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for i, next := range workerKinds() {
		rng := rand.New(rand.NewPCG(seed, uint64(i)))
		workers.Go(func() {
			for running.Err() == nil {
				if _, err := w.perform(next(rng)); err != nil {
					fmt.Fprintln(os.Stderr, err)
					os.Exit(1) // at once, or a SIGKILL could hide it
				}
			}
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

func retry(attempt func() error) error {
	deadline := time.Now().Add(testenv.Timeout * 2 / 3)
	for {
		if err := attempt(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// proveWorking takes every key.
func (w workshop) proveWorking() error {
	everything := task{style: viaLock, timeout: testenv.Timeout / 2, within: time.Hour}
	for k := range uint16(chaosKeys) {
		everything.keys = append(everything.keys, k)
	}
	return retry(func() error { return errors.Join(w.perform(everything)) })
}

// task is one call.
type task struct {
	style           style
	keys            []uint16
	shared          bool
	timeout, within time.Duration
	work            time.Duration
}

type taskMaker func(*rand.Rand) task

func workerKinds() []taskMaker {
	kinds := []taskMaker{slowTask, slowTask, pacedTask(viaSession), pacedTask(viaDoTx)}
	kinds = append(kinds, slices.Repeat([]taskMaker{patientTask}, patientWorkers)...)
	return append(kinds, slices.Repeat([]taskMaker{hastyTask}, hastyWorkers)...)
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func patientTask(rng *rand.Rand) task {
	const quickKeys = chaosKeys - slowKeys
	t := task{style: viaLock, shared: rng.IntN(5) == 0, timeout: time.Second, within: time.Hour}
	first := rng.IntN(quickKeys)
	if rng.IntN(2) == 0 {
		first %= hotKeys
	}
	t.keys = []uint16{uint16(first)}
	switch rng.IntN(20) {
	case 0, 1:
		t.keys = append(t.keys, uint16((first+1+rng.IntN(quickKeys-1))%quickKeys))
	case 2, 3:
		t.within = 0
	case 4:
		t.within = upTo(rng, 20*time.Millisecond)
	case 5:
		t.timeout = upTo(rng, 20*time.Millisecond)
	}
	if rng.IntN(2) == 0 {
		t.style = viaDo
	}
	return t
}

func hastyTask(rng *rand.Rand) task {
	t := patientTask(rng)
	t.keys, t.within = []uint16{uint16(hotKeys + rng.IntN(chaosKeys-slowKeys-hotKeys))}, 0
	return t
}

func slowTask(rng *rand.Rand) task {
	return task{
		style: holders[rng.IntN(len(holders))], keys: []uint16{uint16(chaosKeys - 1 - rng.IntN(slowKeys))},
		timeout: 3 * time.Second, within: time.Hour, work: upTo(rng, 400*time.Millisecond),
	}
}

// pacedTask is for the styles that cost the server a transaction or a session for each call.
func pacedTask(st style) taskMaker {
	return func(rng *rand.Rand) task {
		time.Sleep(upTo(rng, 50*time.Millisecond))
		t := patientTask(rng)
		if t.style = st; st.name == viaDoTx.name {
			// A transaction has no lease, so a frozen one would stop all work on a hot key.
			t.keys = []uint16{uint16(chaosKeys - slowKeys - 1 - rng.IntN(hotKeys))}
		}
		return t
	}
}

// perform makes one call and records its work. It returns the call's own
// result, and separately anything that no fault excuses.
func (w workshop) perform(t task) (result, wrong error) {
	ks := make([]keys.Key, len(t.keys))
	for i, k := range t.keys {
		ks[i] = keys.Int64(int64(k))
	}
	r := advisory.Key(ks...).Within(t.within)
	if t.shared {
		r = r.Shared()
	}
	ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
	defer cancel()
	h, err := t.style.take(ctx, w.client, r)
	if err != nil {
		for _, never := range []error{advisory.ErrDeadlock, advisory.ErrLimit, advisory.ErrUnsupported, advisory.ErrInvalid, advisory.ErrClosed} {
			if errors.Is(err, never) {
				return err, err
			}
		}
		if !errors.Is(err, advisory.ErrBusy) {
			time.Sleep(10 * time.Millisecond) // spare a server that is starting
		}
		return err, nil
	}

	spans, workErr := w.readModifyWrite(t)
	told := errors.Is(context.Cause(h.ctx), advisory.ErrLost)
	result = h.end()
	switch {
	case told && result == nil:
		return nil, fmt.Errorf("%s confirmed a lock after reporting its loss", t.style.name)
	case result != nil && !errors.Is(result, advisory.ErrLost) && t.style.name != viaDoTx.name:
		return result, fmt.Errorf("a release failed, and not with ErrLost: %w", result)
	}
	var record []byte
	for _, s := range spans {
		s.confirmed = result == nil
		record = s.appendTo(record)
	}
	_, err = w.history.Write(record) // unbuffered, for SIGKILL
	return result, errors.Join(workErr, err)
}

// readModifyWrite ignores the lock's context, so that a loss does its worst.
func (w workshop) readModifyWrite(t task) ([]span, error) {
	spans, began := make([]span, len(t.keys)), machineTime()
	buffer := make([]byte, cellSize)
	for i, k := range t.keys {
		if _, err := w.cells.ReadAt(buffer, int64(k)*cellSize); err != nil {
			return nil, err
		}
		spans[i] = span{began: began, saw: cell{count: int64At(buffer, 0), stamp: int64At(buffer, 1)}, key: k, shared: t.shared, first: i == 0}
	}
	time.Sleep(t.work)
	runtime.Gosched()
	for i, s := range spans {
		if !t.shared {
			if _, err := w.cells.WriteAt(cell{count: s.saw.count + 1, stamp: began}.appendTo(buffer[:0]), int64(s.key)*cellSize); err != nil {
				return nil, err
			}
		}
		spans[i].ended = machineTime()
	}
	return spans, nil
}
