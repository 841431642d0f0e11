package sqlbackend

import (
	"context"
	"database/sql"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// LockConn implements [backend.Backend].
func (b *Backend) LockConn(context.Context, *sql.Conn, []backend.Lock, backend.ConnOptions) (backend.Unlock, bool, error) {
	return nil, false, backend.ErrUnsupported
}

// GuardTx implements [backend.Backend].
func (b *Backend) GuardTx(context.Context, backend.Tx, []backend.Lock, backend.ServerID, time.Duration) error {
	return backend.ErrUnsupported
}
