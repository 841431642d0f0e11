package integration

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestSqlx(t *testing.T) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		s := newScene(t)
		db := sqlx.NewDb(testenv.Open(t, driver, s.dsn), driver)
		locker := newLocker(t, sqlbackend.New(db.DB))
		s.checkLedger(func(ctx context.Context, r advisory.Request, fn change) error {
			tx, err := db.BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if err := locker.LockTx(ctx, tx, r); err != nil {
				return err
			}
			if err := changeIn(ctx, tx.Tx, fn); err != nil {
				return err
			}
			return tx.Commit()
		})
	})
}
