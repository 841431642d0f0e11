package model

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

const historySeeds, callsPerClient = 6, 25

func TestHistoriesFitAReaderWriterLock(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		fake := memory.New()
		db := fake.OpenDB(nil)
		defer db.Close()
		checkHistories(t, fake, db)
	})
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		db := testenv.Open(t, driver, pgtest.DSN(t))
		db.SetMaxIdleConns(4 * clients)
		checkHistories(t, sqlbackend.New(db), db)
	})
}

func checkHistories(t *testing.T, b backend.Backend, db *sql.DB) {
	for seed := range uint64(historySeeds) {
		w := workload{seed: seed, impatient: seed%2 == 1}
		h := w.record(t, b, db)
		if result := porcupine.CheckOperationsTimeout(rwLock, h.events, testenv.Timeout); result != porcupine.Ok {
			t.Fatalf("%+v: the history is %s:\n%v", w, result, h)
		}
		if h.counts[granted] == 0 || h.counts[refused]+h.counts[gaveUp] == 0 {
			t.Errorf("%+v: the clients never met: %v", w, h.counts)
		}
	}
}

func TestModelRejectsTheStubs(t *testing.T) {
	for name, stub := range map[string]func() *memory.Backend{"Always": memory.Always, "Never": memory.Never} {
		synctest.Test(t, func(t *testing.T) {
			b := stub()
			db := b.OpenDB(nil)
			defer db.Close()
			if porcupine.CheckOperations(rwLock, workload{triesOnly: true}.record(t, b, db).events) {
				t.Errorf("%s passes for a reader-writer lock", name)
			}
		})
	}
}

// workload is clients that share two Lockers and make one request at a time.
type workload struct {
	seed      uint64
	triesOnly bool
	// impatient clients also give up on waits. Those are cleaned up in the
	// background, so the model cannot ask why a try was refused.
	impatient bool
}

func (w workload) record(t *testing.T, b backend.Backend, db *sql.DB) *history {
	var lockers [2]*advisory.Locker
	for i := range lockers {
		locker, err := advisory.New(b)
		if err != nil {
			t.Fatal(err)
		}
		defer locker.Close()
		lockers[i] = locker
	}
	h := &history{counts: map[eventKind]int{}}
	var all sync.WaitGroup
	for id := range clients {
		all.Go(func() {
			c := client{workload: w, Rand: rand.New(rand.NewPCG(w.seed, uint64(id))), id: id, locker: lockers[id%2], db: db, history: h}
			if err := c.run(t.Context()); err != nil {
				t.Errorf("%+v: client %d: %v", w, id, err)
			}
		})
	}
	all.Wait()
	return h
}

type client struct {
	workload
	*rand.Rand
	id      int
	locker  *advisory.Locker
	session *advisory.Session
	db      *sql.DB
	history *history
}

func (c *client) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, testenv.Timeout)
	defer cancel()
	if c.session, err = c.locker.Session(ctx); err != nil {
		return err
	}
	defer c.session.Close()
	for i := 0; i < callsPerClient && err == nil; i++ {
		time.Sleep(c.moment())
		err = c.call(ctx)
	}
	return errors.Join(err, ctx.Err())
}

func (c *client) moment() time.Duration { return time.Duration(c.Int64N(int64(2 * time.Millisecond))) }

// call makes one request, holds it for a moment and releases it.
func (c *client) call(ctx context.Context) error {
	wanted, request := c.request()
	api := c.IntN(4)
	switch patience := c.IntN(4); {
	case patience == 0 || c.triesOnly:
		request = request.Within(0)
	case patience == 1 && c.impatient:
		request = request.Within(c.moment())
	case patience == 2 && c.impatient && api != viaTx: // A cancel would cost the transaction's connection.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.moment())
		defer cancel()
	}

	h := c.history
	note := func(since int64, kind eventKind) { h.add(since, event{c.id, kind, wanted}) }
	note(h.now(), asks)
	defer func() { note(h.now(), leaves) }()
	since, ran := h.now(), false
	err := c.guard(ctx, api, request, func() {
		note(since, granted)
		time.Sleep(c.moment())
		since, ran = h.now(), true
	})
	switch {
	case ran:
		note(since, releases)
		return err
	case c.impatient && (errors.Is(err, advisory.ErrBusy) || errors.Is(err, context.DeadlineExceeded)):
		note(since, gaveUp)
	case errors.Is(err, advisory.ErrBusy):
		note(since, refused)
	default:
		return errors.Join(errors.New("neither granted nor refused"), err)
	}
	return nil
}

func (c *client) request() (wanted claim, r advisory.Request) {
	var parts []advisory.Request
	for range 1 + c.IntN(4)/3 {
		k, s := c.IntN(historyKeys), reading+strength(c.IntN(2))
		part := advisory.Key(keys.Int64(int64(k)))
		if s == reading {
			part = part.Shared()
		}
		wanted[k], parts = max(wanted[k], s), append(parts, part)
	}
	return wanted, advisory.All(parts...)
}

const (
	viaLock = iota
	viaDo
	viaSession
	viaTx
)

// guard runs work under r.
func (c *client) guard(ctx context.Context, api int, r advisory.Request, work func()) error {
	switch api {
	case viaLock:
		lock, err := c.locker.Lock(ctx, r)
		if err != nil {
			return err
		}
		work()
		return lock.Unlock()
	case viaDo:
		return c.locker.Do(ctx, r, func(context.Context) error { work(); return nil })
	case viaSession:
		if err := c.session.Lock(ctx, r); err != nil {
			return err
		}
		work()
		return c.session.Unlock(r)
	}
	return c.locker.DoTx(ctx, c.db, r, func(context.Context, *sql.Tx) error { work(); return nil })
}
