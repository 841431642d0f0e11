package integration

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

var errStale = errors.New("a later holder has written")

type execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// saveReport writes to a store that knows nothing of the lock.
func saveReport(ctx context.Context, store execer, body string) error {
	token, err := advisory.Token(ctx)
	if err != nil {
		return err
	}
	result, err := store.ExecContext(ctx, `UPDATE report SET body = $1, token = $2 WHERE token <= $2`, body, token)
	if err != nil {
		return err
	}
	if n, _ := result.RowsAffected(); n == 0 {
		return errStale
	}
	return nil
}

// lateStore gets each write only after meanwhile. A write that is on its way cannot be called back.
type lateStore struct {
	*sql.DB
	meanwhile func()
}

func (s lateStore) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	s.meanwhile()
	return s.DB.ExecContext(context.WithoutCancel(ctx), query, args...)
}

func TestStoreRejectsAnOldToken(t *testing.T) {
	s := newScene(t)
	store := testenv.Open(t, "postgres", pgtest.DSN(t))
	must(store.Exec(`CREATE TABLE report (body text, token bigint); INSERT INTO report VALUES ('', 0)`))
	report := advisory.Name("report")

	err := s.replica().Do(t.Context(), report, func(ctx context.Context) error {
		check(t, saveReport(ctx, store, "draft"))
		check(t, saveReport(ctx, store, "second draft"))
		wantErr(t, saveReport(ctx, lateStore{store, func() {
			s.evict(report)
			check(t, s.replica().Do(t.Context(), report, func(ctx context.Context) error {
				return saveReport(ctx, store, "the successor's")
			}))
		}}, "stale"), errStale)
		return nil
	})
	wantErr(t, err, advisory.ErrLost)
	var body string
	check(t, store.QueryRow(`SELECT body FROM report`).Scan(&body))
	if body != "the successor's" {
		t.Errorf("the store has %q", body)
	}
}
