package sqlbackend

import (
	"context"
	"database/sql"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// For a few locks, setting up the arrays costs the server more than the locks
// do. So a small batch whose shape keeps recurring gets a statement of its own.
const (
	maxShape = 4
	// prepareAfter is how often a shape runs without one. Preparing and closing
	// it cost two round trips, which a short-lived pin never earns back.
	prepareAfter = 16
	// maxShaped bounds the round trips of closing them.
	maxShaped = 16
)

// shape is the sequence of a small batch's opcodes.
type shape struct {
	ops [maxShape]opcode
	n   int
}

// uniform reports whether all the locks have one mode and one form of key. Mixed
// shapes are so many that they would crowd pg_stat_statements.
func (s shape) uniform() bool {
	return !slices.ContainsFunc(s.ops[:s.n], func(op opcode) bool { return op|opRelease != s.ops[0]|opRelease })
}

// applyShaped fills c.results, unless it reports that the arrays must be used.
func (c *conn) applyShaped(ctx context.Context, release, try []backend.Lock) (done bool, err error) {
	var (
		s    shape
		args [maxShape]any
		last backend.Lock
	)
	for action, locks := range [...][]backend.Lock{release, try} {
		for _, last = range locks {
			s.ops[s.n], args[s.n] = encode(last, [...]opcode{opRelease, opTry}[action])
			s.n++
		}
	}
	if !s.uniform() {
		return false, nil
	}
	stmt, err := c.statementFor(s)
	var rows int64
	switch {
	case err != nil || (stmt == nil && s.n > 1):
		return false, err
	case s.n > 1:
		var into [maxShape]any
		for i := range s.n {
			into[i] = &c.results[i]
		}
		return true, stmt.QueryRowContext(ctx, args[:s.n]...).Scan(into[:s.n]...)
	case stmt == nil:
		rows, err = sqlpool.RowCount(c.pooled.ExecContext(ctx, singleLiteralSQL(s.ops[0], last)))
	default:
		rows, err = sqlpool.RowCount(stmt.ExecContext(ctx, args[0]))
	}
	c.results[0] = rows == 1
	return true, err
}

// statementFor returns s's own statement, or nil if it has not earned one.
func (c *conn) statementFor(s shape) (*sql.Stmt, error) {
	if stmt := c.stmts.shaped[s]; stmt != nil || (len(c.stmts.shaped) >= maxShaped && s.n > 1) {
		return stmt, nil
	}
	if c.shapeUses == nil {
		c.shapeUses, c.stmts.shaped = make(map[shape]int), make(map[shape]*sql.Stmt)
	}
	if c.shapeUses[s]++; c.shapeUses[s] <= prepareAfter {
		return nil, nil
	}
	stmt, err := c.pooled.PrepareContext(c.quickCtx, shapedSQL(s))
	if err == nil {
		c.stmts.shaped[s] = stmt
	}
	return stmt, err
}
