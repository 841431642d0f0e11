package sqlbackend

import (
	"context"
	"fmt"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// destroy serves borrow until that uses b.pool.Search with judge.
var destroy = sqlpool.Destroy

var errNotYet = fmt.Errorf("%w: not implemented", backend.ErrUnsupported)

// Primary implements [backend.Backend].
func (b *Backend) Primary(context.Context) (backend.ServerID, error) { return "", nil }

func (c *conn) Origin() backend.Origin { return backend.Origin{} }
func (c *conn) Clock() (int64, error)  { return 0, errNotYet }
