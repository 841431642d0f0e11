package memory

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// server is one primary, present or past. Backend.mu guards its table.
type server struct {
	id       backend.ServerID
	promoted time.Time // zero for the first
	table    table
}

// serversStarted keeps the servers of different Backends apart.
var serversStarted atomic.Int64

// startServer points the address at a new server.
func (b *Backend) startServer(promoted time.Time) {
	b.servers = append(b.servers, &server{
		id:       backend.ServerID(fmt.Sprintf("memory-%d", serversStarted.Add(1))),
		promoted: promoted,
		table:    table{policy: b.policy, locks: map[keys.Key]*lock{}},
	})
}

// primary returns the server that the address leads to. The caller holds b.mu.
func (b *Backend) primary() *server { return b.servers[len(b.servers)-1] }

// hasHad reports whether id is or was the primary.
func (b *Backend) hasHad(id backend.ServerID) bool {
	return slices.ContainsFunc(b.servers, func(s *server) bool { return s.id == id })
}

// Failover moves the address to a standby that has just been promoted, and
// holds no locks. Sessions, transactions and connections that hold locks stay on
// the old primary, which still answers.
//
// A Lock, Do or Session gets ErrLost within a lease, and no other is granted for
// one lease. Use a short lease, or [testing/synctest].
func (b *Backend) Failover() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startServer(time.Now())
}

// Primary implements [backend.Backend].
func (b *Backend) Primary(ctx context.Context) (backend.ServerID, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.primary().id, nil
}

// Dial implements [backend.Backend]. The fake is always up.
func (b *Backend) Dial(ctx context.Context) error { return ctx.Err() }
