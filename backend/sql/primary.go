package sqlbackend

import (
	"context"
	"database/sql"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// lookLease bounds a pin that only looks at its server.
const lookLease = 10 * time.Second

// Primary implements [backend.Backend].
func (b *Backend) Primary(ctx context.Context) (backend.ServerID, error) {
	return b.pool.Primary(ctx, b.look)
}

// Dial implements [backend.Backend].
func (b *Backend) Dial(ctx context.Context) error { return b.pool.Dial(ctx) }

// look is a [sqlpool.Look].
func (b *Backend) look(ctx context.Context, pooled *sql.Conn, expected backend.ServerID) (sqlpool.Sighting, error) {
	if expected != "" {
		rows, err := sqlpool.RowCount(pooled.ExecContext(ctx, tag+`SELECT WHERE `+onServerSQL(expected)))
		if err != nil || rows == 1 {
			return sqlpool.Sighting{Server: expected}, err
		}
	}
	c := b.newConn(ctx, pooled, lookLease)
	if _, err := pooled.ExecContext(ctx, pinSQL(lookLease, b.nameSQL, "")); err != nil {
		return sqlpool.Sighting{}, err
	}
	s, err := c.survey()
	if err == nil {
		_, err = pooled.ExecContext(ctx, tag+unpinSQL)
	}
	if err != nil || s.replica {
		return sqlpool.Sighting{}, err
	}
	return s.sighting(), nil
}
