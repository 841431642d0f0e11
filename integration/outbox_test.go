package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

type publisher func(ctx context.Context, message string) error

func relay(ctx context.Context, locker *advisory.Locker, db *sql.DB, publish publisher) error {
	return locker.Lead(ctx, advisory.Name("outbox"), func(ctx context.Context) error {
		for {
			if err := relayOne(ctx, db, publish); errors.Is(err, sql.ErrNoRows) {
				time.Sleep(100 * time.Millisecond)
			} else if err != nil {
				return err
			}
		}
	})
}

func relayOne(ctx context.Context, db *sql.DB, publish publisher) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := advisory.Guard(ctx, tx); err != nil {
		return err
	}
	var message string
	const next = `DELETE FROM outbox WHERE id = (SELECT min(id) FROM outbox) RETURNING message`
	if err := tx.QueryRowContext(ctx, next).Scan(&message); err != nil {
		return err
	}
	if err := publish(ctx, message); err != nil {
		return err
	}
	return tx.Commit()
}

const fillOutbox = `CREATE TABLE outbox AS SELECT id, id::text AS message FROM generate_series(1, 4) id`

func TestOutboxRelaySurvivesItsLeader(t *testing.T) {
	s := newScene(t)
	must(s.db.Exec(fillOutbox))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sent, killOnce := make(chan string, 100), make(chan struct{}, 1)
	killOnce <- struct{}{}
	publish := func(ctx context.Context, message string) error {
		sent <- message
		if message == "2" && len(killOnce) > 0 {
			<-killOnce
			s.evict(advisory.Name("outbox"))
			<-ctx.Done()
		}
		return nil
	}
	var replicas errgroup.Group
	for _, driver := range testenv.Drivers {
		locker, db := s.replica(), testenv.Open(t, driver, s.dsn)
		replicas.Go(func() error { return relay(ctx, locker, db, publish) })
	}
	testenv.Eventually(t, "an empty outbox", func() bool { return s.count("outbox") == 0 })
	stop()
	_ = replicas.Wait() // each driver has its own error for a cancelled statement
	close(sent)
	var got []string
	for message := range sent {
		got = append(got, message)
	}
	if want := []string{"1", "2", "2", "3", "4"}; !slices.Equal(got, want) {
		t.Errorf("published %q, want %q", got, want)
	}
}

func TestDeposedRelayTouchesNothing(t *testing.T) {
	s := newScene(t)
	must(s.db.Exec(fillOutbox))
	outbox := advisory.Name("outbox")
	err := s.replica().Do(t.Context(), outbox, func(ctx context.Context) error {
		ctx = context.WithoutCancel(ctx) // as for a leader that has not heard
		check(t, relayOne(ctx, s.db, func(context.Context, string) error { return nil }))
		s.evict(outbox)
		wantErr(t, relayOne(ctx, s.db, func(_ context.Context, message string) error {
			return fmt.Errorf("a deposed leader published %s", message)
		}), advisory.ErrLost)
		return nil
	})
	wantErr(t, err, advisory.ErrLost)
	if left := s.count("outbox"); left != 3 {
		t.Errorf("%d messages are left, want 3", left)
	}
}
