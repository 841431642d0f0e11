package sqlbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/backend"
)

var errNotHeldOnServer = errors.New("the server did not hold a lock that this session took")

// Apply implements [backend.Conn].
func (c *conn) Apply(release, try []backend.Lock, granted []bool) error {
	if c.afterWait {
		if err := c.Renew(); err != nil {
			return err
		}
	}
	return c.attempt(func() error {
		err := c.apply(release, try, granted)
		if err != nil {
			clear(granted)
			release = nil // the repair frees them
		}
		return err
	}, release, try)
}

func (c *conn) apply(release, try []backend.Lock, granted []bool) error {
	ctx, n := c.quickCtx, len(release)+len(try)
	if n == 0 {
		_, err := c.pooled.ExecContext(ctx, pingSQL)
		return err
	}
	c.results = slices.Grow(c.results[:0], n)[:n]
	done, err := false, error(nil)
	if n <= maxShape {
		done, err = c.applyShaped(ctx, release, try)
	}
	if err == nil && !done {
		err = c.applyArrays(ctx, release, try)
	}
	if err != nil {
		return err
	}
	if slices.Contains(c.results[:len(release)], false) {
		return errNotHeldOnServer
	}
	copy(granted, c.results[len(release):])
	return nil
}

// applyArrays serves a batch of any size with one statement.
func (c *conn) applyArrays(ctx context.Context, release, try []backend.Lock) error {
	var first, second string
	form, sql := batchMixed, batchSQL
	if plain(release) && plain(try) {
		form, sql = batchPlain, plainBatchSQL
		first = c.batch.keyArray(release)
		second = c.batch.keyArray(try)
	} else {
		c.batch.reset()
		first, second = c.batch.add(opRelease, release...).add(opTry, try...).arrays()
	}
	if c.stmts.batch[form] == nil {
		stmt, err := c.pooled.PrepareContext(ctx, sql)
		if err != nil {
			return err
		}
		c.stmts.batch[form] = stmt
	}
	var answer string
	if err := c.stmts.batch[form].QueryRowContext(ctx, first, second).Scan(&answer); err != nil {
		return err
	}
	if len(answer) != len(c.results) {
		return fmt.Errorf("the server answered %d locks with %d bytes", len(c.results), len(answer))
	}
	for i := range c.results {
		c.results[i] = answer[i] == 't'
	}
	return nil
}

// The forms of the statement that takes arrays.
const (
	batchMixed = iota
	batchPlain
	batchForms
)

// plain reports whether all of locks are exclusive and have Int64 keys, as names do by default.
func plain(locks []backend.Lock) bool { return allTriedBy(opTry, locks) }
