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
