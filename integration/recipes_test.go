package integration

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestWhoLeadsAndDoI(t *testing.T) {
	s := newScene(t)
	ctx, standby := t.Context(), s.replica()
	locker := newLocker(t, sqlbackend.New(s.db, sqlbackend.WithIdentity("web-2")))
	ask := func(locker *advisory.Locker) (bool, []advisory.Entry) {
		leading := locker.Holds(advisory.Name("scheduler"))             // do I lead?
		entries, err := locker.Inspect(ctx, advisory.Name("scheduler")) // who does?
		check(t, err)
		return leading, entries
	}
	runScheduler := func(context.Context) error {
		for replica, want := range map[*advisory.Locker]bool{locker: true, standby: false} {
			leading, entries := ask(replica)
			if leading != want || len(entries) != 1 || !entries[0].Granted || !strings.HasSuffix(entries[0].Application, " web-2") {
				t.Errorf("got %t and %+v, want %t and web-2", leading, entries, want)
			}
		}
		return nil
	}
	err := locker.Lead(ctx, advisory.Name("scheduler"), runScheduler)
	check(t, err)
	if leading, entries := ask(locker); leading || len(entries) > 0 {
		t.Errorf("after the resignation got %t and %+v", leading, entries)
	}
}

func TestSlotsAdmitFour(t *testing.T) {
	s := newScene(t)
	ctx, locker := t.Context(), s.replica()
	var taken []int
	for range 3 {
		slot, _ := advisory.SlotOf(must(s.replica().Lock(ctx, advisory.Slot("exports", 4))).Context())
		taken = append(taken, slot)
	}
	export := func(_ context.Context, slot int) error {
		taken = append(taken, slot)
		_, err := s.replica().TryLock(ctx, advisory.Slot("exports", 4))
		wantErr(t, err, advisory.ErrBusy)
		return nil
	}
	err := locker.Do(ctx, advisory.Slot("exports", 4), func(ctx context.Context) error {
		slot, _ := advisory.SlotOf(ctx) // 0 to 3
		return export(ctx, slot)
	})
	check(t, err)
	if slices.Sort(taken); !slices.Equal(taken, []int{0, 1, 2, 3}) {
		t.Errorf("slots %v were taken, want each of the four", taken)
	}
}

func claimShards(ctx context.Context, locker *advisory.Locker, shards []string, process func(context.Context, string) error) error {
	locks, err := locker.TryEach(ctx, advisory.Name(shards...))
	for _, lock := range locks {
		err = errors.Join(err, process(lock.Context(), lock.Name()))
	}
	return errors.Join(err, advisory.UnlockAll(locks...))
}

func TestClaimsTheFreeShards(t *testing.T) {
	s := newScene(t)
	must(s.replica().Lock(t.Context(), advisory.Name("b")))
	var claimed []string
	for _, shards := range [][]string{{"a", "b", "c"}, nil} {
		check(t, claimShards(t.Context(), s.replica(), shards, func(_ context.Context, shard string) error {
			claimed = append(claimed, shard)
			return nil
		}))
	}
	if slices.Sort(claimed); !slices.Equal(claimed, []string{"a", "c"}) {
		t.Errorf("claimed %q, want a and c", claimed)
	}
	s.awaitLocks(1)
}

func TestShortJobIsNotRepeatedByALateReplica(t *testing.T) {
	s := newScene(t)
	ctx, runs := t.Context(), 0
	sendDigest := func(context.Context) error {
		runs++
		return nil
	}
	tick := func(locker *advisory.Locker) error {
		return locker.TryDo(ctx, advisory.Name("digest").HoldAtLeast(time.Minute), sendDigest)
	}
	first := s.replica()
	check(t, tick(first))
	wantErr(t, tick(s.replica()), advisory.ErrBusy)
	if runs != 1 {
		t.Errorf("the job ran %d times", runs)
	}
	if first.Close() == nil {
		t.Error("Close cut the hold short and did not say so")
	}
	s.awaitLocks(0)
}

func TestMeetsHandWrittenSQLAndLogsIt(t *testing.T) {
	s := newScene(t)
	var log strings.Builder
	ctx, db, logger := t.Context(), testenv.Open(t, "postgres", s.dsn), slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	locker, err := advisory.New(sqlbackend.New(db), advisory.WithObserver(advisory.LogObserver(logger)))
	check(t, err)
	defer locker.Close()
	rivalGotIn := true
	sendInvoices := func(context.Context) error {
		return s.db.QueryRow(`SELECT pg_try_advisory_xact_lock(hashtext('invoices'))`).Scan(&rivalGotIn)
	}
	err = locker.Do(ctx, advisory.Name("invoices").DerivedBy(compat.HashText), sendInvoices)
	check(t, err)
	if rivalGotIn || strings.Count(log.String(), "invoices") != 2 {
		t.Errorf("the rival got in: %t; want the grant and the release in the log:\n%s", rivalGotIn, &log)
	}
}
