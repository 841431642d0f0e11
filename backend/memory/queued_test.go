package memory_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// These calls queue inside their Locker, poll, or wait on the server in slices.
func TestWaitQueuedCountsEachKindOfCallOnce(t *testing.T) {
	const each = 4
	inBubble(t, func(f fixture) {
		l, err := advisory.New(f.Backend)
		f.must(err)
		defer l.Close()
		db, r, control := f.openDB(), advisory.Name("x"), f.Name("x")
		release, results := control.Hold(), make(chan error)
		for range each {
			go func() { results <- l.Do(f.Context(), r, func(context.Context) error { return nil }) }()
			go func() { results <- l.DoTx(f.Context(), db, r, func(context.Context, *sql.Tx) error { return nil }) }()
			go func() { results <- l.DoConn(f.Context(), db, r, func(context.Context, *sql.Conn) error { return nil }) }()
		}
		control.WaitQueued(f, 3*each)
		time.Sleep(time.Minute)
		control.WaitQueued(f, 3*each)
		var tooMany recorder
		if control.WaitQueued(&tooMany, 3*each+1); tooMany.failure == "" {
			f.Error("WaitQueued counted a call twice")
		}
		release()
		for range 3 * each {
			f.must(<-results)
		}
		f.AssertFree(f)
	})
}
