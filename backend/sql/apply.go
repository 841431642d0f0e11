package sqlbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/backend"
)

// prepareAfter is how often a one-lock statement runs as a literal. Preparing
// and closing it cost two round trips, which a short-lived pin never earns back.
const prepareAfter = 16

var errNotHeldOnServer = errors.New("the server did not hold a lock that this session took")

// Apply implements [backend.Conn].
func (c *conn) Apply(release, try []backend.Lock, granted []bool) error {
	if c.afterWait {
		if err := c.Renew(); err != nil {
			return err
		}
	}
	for attempt := 1; ; attempt++ {
		err := c.apply(release, try, granted)
		if err == nil {
			return nil
		}
		clear(granted)
		if again, err := c.recoverFrom(err, attempt, slices.Concat(release, try)...); !again {
			return err
		}
		release = nil
	}
}

// apply leaves out c.ctx: lib/pq starts a goroutine for each call that can be
// cancelled, and this is the hot path.
func (c *conn) apply(release, try []backend.Lock, granted []bool) error {
	ctx := context.Background()
	switch {
	case len(release)+len(try) > 1:
		return c.applyBatch(ctx, release, try, granted)
	case len(try) == 1:
		var err error
		granted[0], err = c.applyOne(ctx, opTry, try[0])
		return err
	case len(release) == 1:
		released, err := c.applyOne(ctx, opRelease, release[0])
		if err == nil && !released {
			return errNotHeldOnServer
		}
		return err
	}
	_, err := c.pooled.ExecContext(ctx, pingSQL)
	return err
}

func (c *conn) applyOne(ctx context.Context, action opcode, l backend.Lock) (bool, error) {
	op, bits := encode(l, action)
	stmt := c.stmts.single[op]
	if stmt == nil {
		if c.singleUses[op]++; c.singleUses[op] <= prepareAfter {
			rows, err := rowCount(c.pooled.ExecContext(ctx, singleLiteralSQL(op, l)))
			return rows == 1, err
		}
		var err error
		if stmt, err = c.prepared(&c.stmts.single[op], singleSQL(op)); err != nil {
			return false, err
		}
	}
	rows, err := rowCount(stmt.ExecContext(ctx, bits))
	return rows == 1, err
}

func (c *conn) applyBatch(ctx context.Context, release, try []backend.Lock, granted []bool) error {
	stmt, err := c.prepared(&c.stmts.batch, batchSQL)
	if err != nil {
		return err
	}
	c.batch.reset()
	ops, keys := c.batch.add(opRelease, release...).add(opTry, try...).arrays()
	var answer string
	if err := stmt.QueryRowContext(ctx, ops, keys).Scan(&answer); err != nil {
		return err
	}
	if n := len(release) + len(try); len(answer) != 2*n+1 {
		return fmt.Errorf("the server answered %d locks with %d bytes", n, len(answer))
	}
	succeeded := func(i int) bool { return answer[2*i+1] == 't' }
	for i := range release {
		if !succeeded(i) {
			return errNotHeldOnServer
		}
	}
	for i := range try {
		granted[i] = succeeded(len(release) + i)
	}
	return nil
}
