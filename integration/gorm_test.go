package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
)

// lockGORM takes r's locks in a GORM transaction.
func lockGORM(locker *advisory.Locker, tx *gorm.DB, r advisory.Request) error {
	pool := tx.Statement.ConnPool
	for {
		switch p := pool.(type) {
		case *gorm.PreparedStmtTX:
			pool = p.Tx
		case *sql.Tx:
			return locker.LockTx(tx.Statement.Context, p, r)
		default:
			return errors.New("lockGORM needs a transaction")
		}
	}
}

type gormAccount struct{ ID, Balance int }

func (gormAccount) TableName() string { return "accounts" }

func (s *scene) openGORM(prepare bool) (*gorm.DB, *advisory.Locker) {
	db := must(gorm.Open(postgres.Open(s.dsn), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard}))
	pool := must(db.DB())
	s.t.Cleanup(func() { pool.Close() })
	return db, newLocker(s.t, sqlbackend.New(pool))
}

func TestGORM(t *testing.T) {
	t.Parallel()
	for _, prepare := range []struct{ config, session bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprintf("PrepareStmt%+v", prepare), func(t *testing.T) {
			s := newScene(t)
			db, locker := s.openGORM(prepare.config)
			s.checkLedger(func(ctx context.Context, r advisory.Request, fn change) error {
				return db.WithContext(ctx).Transaction(func(tx *gorm.DB) (err error) {
					tx = tx.Session(&gorm.Session{PrepareStmt: prepare.session})
					if err := lockGORM(locker, tx, r); err != nil {
						return err
					}
					var a gormAccount
					if err := tx.First(&a, 42).Error; err != nil {
						return err
					}
					if a.Balance, err = fn(a.Balance); err != nil {
						return err
					}
					return tx.Save(&a).Error
				})
			})
			if lockGORM(locker, db, account) == nil {
				t.Error("a lock was taken outside a transaction")
			}
		})
	}
}

// GORM's wrapper compiles as an advisory.Tx, but prepares whatever it is given.
func TestWhyGORMIsUnwrapped(t *testing.T) {
	db, locker := newScene(t).openGORM(true)
	ctx := t.Context()
	tx := db.Begin()
	defer tx.Rollback()
	wrapper := tx.Statement.ConnPool.(*gorm.PreparedStmtTX)
	cached := func() int { return len(wrapper.PreparedStmtDB.Stmts.Keys()) }

	before := cached()
	for i := range 5 {
		check(t, lockGORM(locker, tx, advisory.Name(fmt.Sprint("unwrapped:", i))))
		check(t, locker.TryLockTx(ctx, wrapper, advisory.Name(fmt.Sprint("wrapped:", i))))
	}
	if grown := cached() - before; grown != 5 {
		t.Errorf("the cache grew by %d statements, want one for each key taken through the wrapper", grown)
	}

	err := locker.LockTx(ctx, wrapper, advisory.Name("a", "b"))
	wantErr(t, err, advisory.ErrInvalid)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "42601" {
		t.Errorf("got %v, want the server's refusal to prepare several statements", err)
	}
}
