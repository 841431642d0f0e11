package mysqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
)

const (
	// maxShape is the largest batch that gets a select list of its own. Beyond
	// it, one statement over a table costs the server less.
	maxShape = 2
	// prepareAfter is how many steps a session runs as plain text. Preparing
	// costs a round trip, which a short session never earns back.
	prepareAfter = 8
)

// batcher runs the batches of one session, each in one round trip.
type batcher struct {
	conn  *sql.Conn
	names names

	stepsRun int
	prepared map[shape]*preparedShape
	// Buffers for the batch on the wire.
	args []any
	json []byte
}

// shape is the actions of a small batch. The zero shape stands for all larger ones.
type shape struct {
	actions [maxShape]action
	n       int
}

type preparedShape struct {
	stmt *sql.Stmt // nil if the server refused, as past max_prepared_stmt_count
	// params has, for each step, the names that its placeholders stand for.
	params [maxShape][]part
}

// run sets results[i] to what steps[i] gave. Prepared statements, the hot path,
// leave out ctx: watching it would make a lock and its release half again as slow.
func (b *batcher) run(ctx context.Context, steps []step, results []sql.NullInt64) error {
	switch p := b.statementFor(ctx, steps); {
	case p == nil || p.stmt == nil:
		return selectInts(ctx, b.conn, selectSQL(literalColumns(b.names, steps)...), results)
	case len(steps) <= maxShape:
		return scanInts(p.stmt.QueryRow(b.arguments(p, steps)...), results)
	default:
		return b.runTable(p.stmt, steps, results)
	}
}

func literalColumns(n names, steps []step) []string {
	columns := make([]string, len(steps), len(steps)+2)
	for i, s := range steps {
		columns[i] = s.literalSQL(n)
	}
	return columns
}

// statementFor returns nil if steps should go as plain text.
func (b *batcher) statementFor(ctx context.Context, steps []step) *preparedShape {
	if b.stepsRun += len(steps); b.stepsRun <= prepareAfter {
		return nil
	}
	var s shape
	for i, st := range steps {
		if st.action == tryUpgrade || b.names.aliased(st.lock.Key) {
			return nil
		}
		if len(steps) <= maxShape {
			s.actions[i], s.n = st.action, i+1
		}
	}
	if b.prepared[s] == nil {
		if b.prepared == nil {
			b.prepared = make(map[shape]*preparedShape)
		}
		b.prepared[s] = b.prepare(ctx, s)
	}
	return b.prepared[s]
}

func (b *batcher) prepare(ctx context.Context, s shape) *preparedShape {
	p, statement := new(preparedShape), batchSQL
	if s.n > 0 {
		columns := make([]string, s.n)
		for i := range columns {
			columns[i] = s.actions[i].expression(func(name part) string {
				p.params[i] = append(p.params[i], name)
				return "?"
			}, gate)
		}
		statement = selectSQL(columns...)
	}
	// If the connection is at fault, the plain text will say so.
	p.stmt, _ = b.conn.PrepareContext(ctx, statement)
	return p
}

func (b *batcher) arguments(p *preparedShape, steps []step) []any {
	b.args = b.args[:0]
	for i, s := range steps {
		stem := b.names.stem(s.lock.Key)
		for _, name := range p.params[i] {
			if s.action == release {
				name = s.target
			}
			b.args = append(b.args, stem+name.suffix())
		}
	}
	return b.args
}

func (b *batcher) runTable(stmt *sql.Stmt, steps []step, results []sql.NullInt64) error {
	b.json = append(b.json[:0], '[')
	for _, s := range steps {
		b.json = strconv.AppendInt(append(b.json, '['), int64(s.action), 10)
		b.json = append(append(b.json, `,"`...), b.names.stem(s.lock.Key)...)
		if s.action == release {
			b.json = append(b.json, s.target.suffix()...)
		}
		b.json = append(b.json, `"],`...)
	}
	b.json[len(b.json)-1] = ']'

	rows, err := stmt.Query(string(b.json))
	if err != nil {
		return err
	}
	defer rows.Close()
	n := 0
	for ; n < len(results) && rows.Next(); n++ {
		if err := rows.Scan(&results[n]); err != nil {
			return err
		}
	}
	if err := errors.Join(rows.Err(), rows.Close()); err != nil || n == len(results) {
		return err
	}
	return fmt.Errorf("the server answered %d of %d locks", n, len(results))
}

func (b *batcher) close() error {
	var err error
	for _, p := range b.prepared {
		if p.stmt != nil {
			err = errors.Join(err, p.stmt.Close())
		}
	}
	return err
}
