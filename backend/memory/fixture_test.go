package memory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const day = 24 * time.Hour

func exclusive(k int) backend.Lock { return backend.Lock{Key: keys.Int64(int64(k))} }
func shared(k int) backend.Lock {
	return backend.Lock{Key: keys.Int64(int64(k)), Mode: backend.Shared}
}

func exclusives(from, n int) []backend.Lock {
	locks := make([]backend.Lock, n)
	for i := range locks {
		locks[i] = exclusive(from + i)
	}
	return locks
}

// fixture drives a fake through the core interface, inside a synctest bubble.
type fixture struct {
	*testing.T
	*memory.Backend
}

func inBubble(t *testing.T, test func(f fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(fixture{t, memory.New()}) })
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) wantErr(got, want error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Fatalf("error = %v, want %v", got, want)
	}
}

func (f fixture) wantState(err error, want string) {
	f.Helper()
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) || coded.SQLState() != want {
		f.Fatalf("error = %v, want SQLSTATE %s", err, want)
	}
}

// wantTable compares Inspect with a list such as "1X@2 1S?3": key 1 is held
// exclusively by pid 2 and awaited by a reader, pid 3. Pids count from 1.
func (f fixture) wantTable(want string) {
	f.Helper()
	synctest.Wait()
	entries, err := f.Inspect(f.Context(), nil)
	f.must(err)
	var got []string
	for _, e := range entries {
		status := map[bool]string{true: "@", false: "?"}[e.Granted]
		got = append(got, fmt.Sprintf("%v%c%s%d", e.Key, "XS"[e.Mode], status, e.PID))
	}
	if got := strings.Join(got, " "); got != want {
		f.Fatalf("table = %q, want %q", got, want)
	}
}

// connect opens a session that holds locks.
func (f fixture) connect(locks ...backend.Lock) backend.Conn {
	f.Helper()
	c, err := f.Connect(f.Context(), day)
	f.must(err)
	f.Cleanup(func() { c.Close() })
	for _, l := range locks {
		if !f.try(c, l) {
			f.Fatalf("%v is busy", l)
		}
	}
	return c
}

func (f fixture) try(c backend.Conn, l backend.Lock) bool {
	f.Helper()
	granted := []bool{false}
	f.must(c.Apply(nil, []backend.Lock{l}, granted))
	return granted[0]
}

func (f fixture) release(c backend.Conn, locks ...backend.Lock) {
	f.Helper()
	f.must(c.Apply(locks, nil, nil))
}

// background runs call until it blocks. A refusal arrives as ErrBusy.
func background(call func() (bool, error)) <-chan error {
	result := make(chan error, 1)
	go func() {
		granted, err := call()
		if !granted && err == nil {
			err = backend.ErrBusy
		}
		result <- err
	}()
	synctest.Wait()
	return result
}

func wait(c backend.Conn, l backend.Lock, d time.Duration) <-chan error {
	return background(func() (bool, error) { return c.Wait(l, d, 0) })
}

func (f fixture) openDB() *sql.DB {
	db := f.OpenDB(nil)
	f.Cleanup(func() { db.Close() })
	return db
}

func (f fixture) begin(db *sql.DB, locks ...backend.Lock) *sql.Tx {
	f.Helper()
	tx, err := db.BeginTx(f.Context(), nil)
	f.must(err)
	for _, l := range locks {
		f.must(<-f.lockTx(tx, 0, l))
	}
	return tx
}

func (f fixture) lockTx(tx backend.Tx, d time.Duration, locks ...backend.Lock) <-chan error {
	return f.lockTxWith(f.Context(), tx, backend.TxOptions{Wait: d}, locks...)
}

func (f fixture) lockTxWith(ctx context.Context, tx backend.Tx, opts backend.TxOptions, locks ...backend.Lock) <-chan error {
	return background(func() (bool, error) { return f.LockTx(ctx, tx, locks, opts) })
}

func exec(tx *sql.Tx, query string) error {
	_, err := tx.Exec(query)
	return err
}

// recorder is a memory.TB that keeps the failure.
type recorder struct{ failure string }

func (*recorder) Helper()                             {}
func (r *recorder) Fatalf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }
