package integration

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

type txJob func(context.Context, *sql.Tx) error

func oncePerTick(ctx context.Context, locker *advisory.Locker, db *sql.DB, name string, tick time.Time, job txJob) error {
	return locker.DoTx(ctx, db, advisory.Name(name), func(ctx context.Context, tx *sql.Tx) error {
		claim, err := tx.ExecContext(ctx, `INSERT INTO ticks VALUES ($1, $2)
			ON CONFLICT (job) DO UPDATE SET tick = $2 WHERE ticks.tick < $2`, name, tick)
		if err != nil {
			return err
		}
		if n, err := claim.RowsAffected(); n == 0 {
			return err // nil: this tick is done
		}
		return job(ctx, tx)
	})
}

func TestOncePerTick(t *testing.T) {
	s := newScene(t)
	must(s.db.Exec(`CREATE TABLE ticks (job text PRIMARY KEY, tick timestamptz NOT NULL); CREATE TABLE digests ()`))
	digest := func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO digests DEFAULT VALUES`)
		return err
	}
	// Each run is a new process, as after a deploy.
	var waits atomic.Int32
	run := func(tick time.Time, job txJob) error {
		locker := s.waitingReplica(&waits)
		defer locker.Close()
		return oncePerTick(t.Context(), locker, s.db, "digest", tick, job)
	}
	wantDigests := func(when string, want int) {
		t.Helper()
		if got := s.count("digests"); got != want {
			t.Fatalf("%s there are %d digests, want %d", when, got, want)
		}
	}
	tick := time.Now().Round(time.Hour)

	var rivals errgroup.Group
	err := run(tick, func(ctx context.Context, tx *sql.Tx) error {
		for range 3 {
			rivals.Go(func() error { return run(tick, digest) })
		}
		testenv.Eventually(t, "the rivals to wait", func() bool { return waits.Load() == 3 })
		check(t, digest(ctx, tx))
		s.evict(advisory.Name("digest"))
		return nil
	})
	if err == nil {
		t.Error("the killed run reported success")
	}
	check(t, rivals.Wait())
	wantDigests("after a killed run and its three rivals", 1)

	check(t, run(tick, digest))
	wantDigests("after a deploy", 1)
	check(t, run(tick.Add(time.Hour), digest))
	check(t, run(tick, digest))
	wantDigests("after the next tick and a straggler", 2)
}
