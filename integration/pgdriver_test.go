package integration

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys"
)

// bun's driver fails an empty statement, and takes the path for unknown drivers.
func TestEverySessionCallWorksOnPgdriver(t *testing.T) {
	t.Parallel()
	db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(pgtest.DSN(t))))
	t.Cleanup(func() { db.Close() })
	b := sqlbackend.New(db)
	c, err := b.Connect(t.Context(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	check := func(what string, ok bool, err error) {
		t.Helper()
		if !ok || err != nil {
			t.Fatalf("%s: %v, %v", what, ok, err)
		}
	}
	check("a call with nothing to do", true, c.Apply(nil, nil, nil))
	var locks []backend.Lock
	for size := range int64(6) {
		locks = append(locks, backend.Lock{Key: keys.Int64(-size)})
		for range 20 { // enough for statements to be prepared
			granted := make([]bool, len(locks))
			err := errors.Join(c.Apply(nil, locks, granted), c.Apply(locks, nil, nil))
			check("a batch", granted[size], err)
		}
	}
	won, err := c.Wait(locks[0], time.Second, 0)
	check("Wait", won, err)
	pid, err := c.PID()
	check("PID", pid > 0, err)
	check("Interrupt", true, c.Interrupt(pid, locks[0].Key))
	now, err := c.Clock()
	check("Clock", now > 0, err)
	check("Renew", true, c.Renew())
	check("Close", true, c.Close())
	server, err := b.Primary(t.Context())
	check("Primary", server == c.Origin().Server, err)
}
