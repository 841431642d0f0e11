package advisory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
)

// newLocker stands in for advisory.New(sqlbackend.New(db)).
func newLocker() (*advisory.Locker, *memory.Backend) {
	fake := memory.New()
	locker, err := advisory.New(fake)
	if err != nil {
		log.Fatal(err)
	}
	return locker, fake
}

func ExampleLocker_Do() {
	locker, _ := newLocker()
	defer locker.Close()

	report := advisory.Name("nightly-report").Within(time.Minute)
	err := locker.Do(context.Background(), report, func(ctx context.Context) error {
		fmt.Println("nobody else is sending the report")
		return nil
	})
	fmt.Println(err)
	// Output:
	// nobody else is sending the report
	// <nil>
}

func ExampleLocker_TryLock() {
	locker, _ := newLocker()
	defer locker.Close()
	ctx := context.Background()

	lock, err := locker.TryLock(ctx, advisory.Name("test lock"))
	if err != nil {
		fmt.Println(err)
		return
	}
	_, err = locker.TryLock(ctx, advisory.Name("test lock"))
	fmt.Println(errors.Is(err, advisory.ErrBusy), err)
	fmt.Println(lock.Unlock(), lock.Context().Err())
	// Output:
	// true lockkit: TryLock "test lock" (key 6441877703087836728): held by another owner
	// <nil> context canceled
}

func ExampleLocker_DoTx() {
	locker, fake := newLocker()
	defer locker.Close()
	db := fake.OpenDB(nil)
	defer db.Close()

	accounts := advisory.Name("account:7", "account:3") // any order is safe
	err := locker.DoTx(context.Background(), db, accounts, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO transfers VALUES (7, 3, 100)`)
		return err
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleLocker_Session() {
	locker, _ := newLocker()
	defer locker.Close()
	ctx, job := context.Background(), advisory.Name("job")

	session, err := locker.Session(ctx)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer session.Close()
	fmt.Println(session.Lock(ctx, job), session.Lock(ctx, job))
	fmt.Println(session.Unlock(job), session.Holds(job))
	fmt.Println(session.Unlock(job), session.Holds(job))
	// Output:
	// <nil> <nil>
	// <nil> true
	// <nil> false
}

func ExampleAll() {
	locker, _ := newLocker()
	defer locker.Close()

	request := advisory.All(advisory.Name("schema").Shared(), advisory.Name("tenant:42"))
	_ = locker.Do(context.Background(), request, func(ctx context.Context) error {
		entries, err := locker.Inspect(ctx, advisory.Name("schema"))
		for _, e := range entries {
			fmt.Println(e.Name, e.Mode, e.Granted)
		}
		return err
	})
	// Output: schema shared true
}

func ExampleSlot() {
	locker, _ := newLocker()
	defer locker.Close()

	_ = locker.Do(context.Background(), advisory.Slot("exports", 4), func(ctx context.Context) error {
		fmt.Println(advisory.SlotOf(ctx))
		return nil
	})
	// Output: 0 true
}

func ExampleLocker_Lead() {
	locker, _ := newLocker()
	defer locker.Close()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	err := locker.Lead(ctx, advisory.Name("scheduler"), func(ctx context.Context) error {
		fmt.Println("leading")
		shutDown()
		<-ctx.Done()
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// context canceled
}

func ExampleLocker_TryEach() {
	locker, fake := newLocker()
	defer locker.Close()
	defer fake.Name("shard:1").Hold()() // as another process

	locks, err := locker.TryEach(context.Background(), advisory.Name("shard:1", "shard:2"))
	for _, lock := range locks {
		fmt.Println("claimed", lock.Name())
	}
	fmt.Println(err, advisory.UnlockAll(locks...))
	// Output:
	// claimed shard:2
	// <nil> <nil>
}

func ExampleLocker_Lock() {
	locker, _ := newLocker()
	defer locker.Close()

	lock, err := locker.Lock(context.Background(), advisory.Name("import"))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(locker.Holds(advisory.Name("import")), lock.Context().Err())
	fmt.Println(lock.Unlock(), lock.Context().Err())
	// Output:
	// true <nil>
	// <nil> context canceled
}

func ExampleLocker_LockTx() {
	locker, fake := newLocker()
	defer locker.Close()
	db, ctx := fake.OpenDB(nil), context.Background()
	defer db.Close()

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(locker.LockTx(ctx, tx, advisory.Name("account:7")))
	fmt.Println(locker.Held(ctx, advisory.Name("account:7")))
	fmt.Println(tx.Commit())
	fmt.Println(locker.Held(ctx, advisory.Name("account:7")))
	// Output:
	// <nil>
	// true <nil>
	// <nil>
	// false <nil>
}

func ExampleLocker_DoConn() {
	locker, fake := newLocker()
	defer locker.Close()
	db := fake.OpenDB(nil)
	defer db.Close()

	err := locker.DoConn(context.Background(), db, advisory.Name("migrate"), func(ctx context.Context, conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, `CREATE INDEX CONCURRENTLY ON orders (customer)`)
		return err
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleLocker_LockConn() {
	locker, fake := newLocker()
	defer locker.Close()
	db, ctx := fake.OpenDB(nil), context.Background()
	defer db.Close()

	conn, err := db.Conn(ctx) // a migration tool would bring this
	if err != nil {
		fmt.Println(err)
		return
	}
	defer conn.Close()
	lock, err := locker.LockConn(ctx, db, conn, advisory.Name("migrate"))
	if err != nil {
		fmt.Println(err)
		return
	}
	_, err = conn.ExecContext(lock.Context(), `ALTER TABLE orders ADD note text`)
	fmt.Println(errors.Join(err, lock.Unlock()))
	// Output: <nil>
}

func ExampleGuard() {
	locker, fake := newLocker()
	defer locker.Close()
	db := fake.OpenDB(nil)
	defer db.Close()

	err := locker.Do(context.Background(), advisory.Name("relay"), func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := advisory.Guard(ctx, tx); err != nil {
			return err // the lock was lost
		}
		if _, err := tx.ExecContext(ctx, `UPDATE outbox SET sent = true`); err != nil {
			return err
		}
		return tx.Commit()
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleToken() {
	locker, _ := newLocker()
	defer locker.Close()

	var highest int64 // kept by the other system
	for range 2 {
		err := locker.Do(context.Background(), advisory.Name("export"), func(ctx context.Context) error {
			token, err := advisory.Token(ctx)
			fmt.Println("accepted:", token > highest)
			highest = token
			return err
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// accepted: true
	// accepted: true
}

func ExampleLocker_Inspect() {
	locker, fake := newLocker()
	defer locker.Close()
	defer fake.Name("scheduler").Hold()() // another process

	entries, err := locker.Inspect(context.Background(), advisory.Name("scheduler"))
	for _, e := range entries {
		fmt.Println(e.Name, e.Mode, e.Granted, err)
	}
	// Output: scheduler exclusive true <nil>
}

func ExampleLocker_Ping() {
	locker, _ := newLocker()
	defer locker.Close()

	fmt.Println(locker.Ping(context.Background())) // at start-up
	// Output: <nil>
}
