package memory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
)

// Hold plays another process.
func Example() {
	fake := memory.New()
	locker, err := advisory.New(fake)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()
	report := func() error {
		return locker.TryDo(context.Background(), advisory.Name("report"), func(context.Context) error { return nil })
	}

	release := fake.Name("report").Hold()
	fmt.Println("busy:", errors.Is(report(), advisory.ErrBusy))
	release()
	fmt.Println("afterwards:", report())
	// Output:
	// busy: true
	// afterwards: <nil>
}

func ExampleBackend_FailNext() {
	fake := memory.New()
	locker, err := advisory.New(fake)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()

	outage := errors.New("connection refused")
	fake.FailNext(outage)
	_, err = locker.Lock(context.Background(), advisory.Name("report"))
	fmt.Println(errors.Is(err, outage))
	// Output: true
}

func ExampleBackend_OpenDB() {
	ctx := context.Background()
	fake := memory.New()
	locker, err := advisory.New(fake)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()

	db := fake.OpenDB(nil)
	defer db.Close()
	err = locker.DoTx(ctx, db, advisory.Name("task 7"), func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE tasks SET done = true WHERE id = 7")
		return err
	})
	fmt.Println(err)
	// Output: <nil>
}

// Any registered driver can keep the rows while the fake keeps the locks.
func ExampleConnector() {
	fake := memory.New()

	plain, err := sql.Open("sqlite", "app.db")
	if err != nil {
		log.Fatal(err)
	}
	defer plain.Close()
	db := fake.OpenDB(memory.Connector(plain.Driver(), "app.db"))
	defer db.Close()
}

func ExampleNever() {
	locker, err := advisory.New(memory.Never())
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()

	_, err = locker.TryLock(context.Background(), advisory.Name("anything"))
	fmt.Println(errors.Is(err, advisory.ErrBusy))
	// Output: true
}
