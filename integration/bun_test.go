package integration

import (
	"context"
	"testing"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestBun(t *testing.T) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		s := newScene(t)
		db := bun.NewDB(testenv.Open(t, driver, s.dsn), pgdialect.New())
		locker := newLocker(t, sqlbackend.New(db.DB))
		s.checkLedger(func(ctx context.Context, r advisory.Request, fn change) error {
			work := func(ctx context.Context, tx bun.Tx) error {
				var balance int
				err := tx.NewSelect().Table("accounts").Column("balance").Scan(ctx, &balance)
				if err == nil {
					balance, err = fn(balance)
				}
				if err == nil {
					_, err = tx.NewUpdate().Table("accounts").Set("balance = ?", balance).Where("id = 42").Exec(ctx)
				}
				return err
			}
			return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
				if err := locker.LockTx(ctx, tx, r); err != nil {
					return err
				}
				return work(ctx, tx)
			})
		})
	})
}
