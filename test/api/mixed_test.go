package api

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

// occupancy counts the owners inside each key: writers in the high half.
type occupancy [5]atomic.Int64

const oneWriter = 1 << 32

// mixer is one goroutine that takes random locks in random ways.
type mixer struct {
	*database
	rand   *rand.Rand
	locker *advisory.Locker
	db     *sql.DB
	inside *occupancy
	grants *atomic.Int64
}

func TestEveryKindOfLockMixedLeavesNoOverlapAndNoLeak(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		const processes, goroutines, rounds = 3, 5, 120
		var (
			inside occupancy
			grants atomic.Int64
			group  sync.WaitGroup
		)
		for p := range processes {
			locker, db := d.process()
			db.SetMaxIdleConns(2 * goroutines)
			// An idle Locker closes its sessions, which would hide a leak.
			d.lock(locker, advisory.Name(fmt.Sprint("anchor", p)))
			for g := range goroutines {
				m := mixer{d, rand.New(rand.NewPCG(uint64(p), uint64(g))), locker, db, &inside, &grants}
				group.Go(func() {
					for range rounds {
						m.round()
					}
				})
			}
		}
		group.Wait()
		if grants.Load() < processes*goroutines*rounds/10 {
			d.Errorf("only %d requests were granted", grants.Load())
		}
		d.awaitLocks(processes, 0)
	})
}

var errPanic = errors.New("a panic in the guarded work")

func (m mixer) round() {
	var parts []advisory.Request
	weights := map[int]int64{}
	for _, i := range m.rand.Perm(len(m.inside))[:1+m.rand.IntN(2)] {
		part := advisory.Key([]keys.Key{keys.Int64(int64(i)), keys.Pair(0, int32(i-1))}[i%2])
		if weights[i] = oneWriter; m.rand.IntN(2) == 0 {
			part, weights[i] = part.Shared(), 1
		}
		parts = append(parts, part)
	}
	r, ctx := advisory.All(parts...), m.ctx
	brief := time.Duration(m.rand.IntN(5000)) * time.Microsecond
	var cancel context.CancelFunc
	switch m.rand.IntN(6) {
	case 0:
		r = r.Within(0)
	case 1:
		r = r.Within(brief)
	case 2:
		ctx, cancel = context.WithTimeout(ctx, brief)
		defer cancel()
	case 3:
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(brief, cancel).Stop()
	}

	defer func() {
		if p := recover(); p != nil && p != errPanic {
			panic(p)
		}
	}()
	err := m.guard(ctx, r, func() { m.work(weights) })
	if err != nil && !errors.Is(err, advisory.ErrBusy) && (ctx.Err() == nil || !errors.Is(err, ctx.Err()) || m.ctx.Err() != nil) {
		m.Errorf("unexpected error: %v", err)
	}
}

func (m mixer) guard(ctx context.Context, r advisory.Request, work func()) error {
	switch m.rand.IntN(6) {
	case 0:
		return m.locker.DoTx(ctx, m.db, r, func(context.Context, *sql.Tx) error { work(); return nil })
	case 1:
		session, err := m.locker.Session(ctx)
		if err != nil {
			return err
		}
		defer func() { m.check(session.Close()) }()
		if err := session.Lock(ctx, r); err != nil {
			return err
		}
	case 2:
		lock, err := m.locker.Lock(ctx, r)
		if err != nil {
			return err
		}
		defer func() { m.check(lock.Unlock()) }()
	default:
		return m.locker.Do(ctx, r, func(context.Context) error { work(); return nil })
	}
	work()
	return nil
}

func (m mixer) check(err error) {
	if err != nil {
		m.Errorf("releasing: %v", err)
	}
}

func (m mixer) work(weights map[int]int64) {
	m.grants.Add(1)
	for i, weight := range weights {
		if owners := m.inside[i].Add(weight); owners > oneWriter {
			m.Errorf("key %d has %d writers and %d readers", i, owners/oneWriter, owners%oneWriter)
		}
		defer m.inside[i].Add(-weight)
	}
	time.Sleep(time.Duration(m.rand.IntN(300)) * time.Microsecond)
	if m.rand.IntN(10) == 0 {
		panic(errPanic)
	}
}
