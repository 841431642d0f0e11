// Package memory is a lock server inside the process, for tests.
//
// It follows PostgreSQL's rules for queue order, deadlocks, leases, isolation,
// savepoints and the size of the lock table. One [Backend] is one database:
// several Lockers on it act as several processes. Transaction and connection
// locks need a database from [Backend.OpenDB].
//
// A test forces the unhappy paths with [Backend.Name], [Backend.FailNext],
// [Backend.Failover] and [Backend.AssertFree].
//
// The fake starts no goroutine and works inside [testing/synctest], where it
// must be made and used within one bubble.
package memory

import (
	"fmt"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/testhook"
	"github.com/lockkit/lockkit/keys"
)

// PostgreSQL's default settings.
const (
	tableSize              = 6400 // max_locks_per_transaction × max_connections
	defaultDeadlockTimeout = time.Second
)

// Backend is a fake database. It is safe for concurrent use.
type Backend struct {
	policy policy

	// mu guards these fields, and every session and transaction.
	mu              sync.Mutex
	servers         []*server        // every primary so far, in order
	sessions        map[int]*session // live ones, by pid
	died            map[int]bool     // the pids that ended without a release
	clock           int64            // its last reading
	lastPID         int
	deadlockTimeout time.Duration
	callers         map[keys.Key]*callers
	failures        []error
}

var _ backend.Backend = (*Backend)(nil)

// New returns a database in which nothing is held.
func New() *Backend { return newBackend(followRules) }

// Always returns a stub that grants everything, even what is held, to any
// transaction or connection. It records no lock, so Held is false and Inspect
// is empty.
func Always() *Backend { return newBackend(grantAll) }

// Never returns a stub on which everything is busy, for any transaction or
// connection. A wait lasts until its deadline.
func Never() *Backend { return newBackend(grantNone) }

func newBackend(p policy) *Backend {
	b := &Backend{
		policy:          p,
		died:            map[int]bool{},
		sessions:        map[int]*session{},
		deadlockTimeout: defaultDeadlockTimeout,
		callers:         map[keys.Key]*callers{},
	}
	b.startServer(time.Time{})
	return b
}

// Traits implements [backend.Backend].
func (b *Backend) Traits() (backend.Traits, error) {
	if b == nil || b.sessions == nil {
		return backend.Traits{}, fmt.Errorf("%w: a memory.Backend must come from New, Always or Never", backend.ErrInvalid)
	}
	return backend.Traits{}, nil
}

// TestHooks is how a Locker reports to the fake's controls. Tests need not call it.
func (b *Backend) TestHooks() testhook.Hooks {
	return testhook.Hooks{GrantsAll: b.policy == grantAll, OnWait: b.onWait, OnAcquire: b.takeFailure}
}

// SetDeadlockTimeout sets how long a wait lasts before it looks for a deadlock,
// like deadlock_timeout. The default is one second. Call it before using the
// Backend. It panics unless d is positive.
func (b *Backend) SetDeadlockTimeout(d time.Duration) {
	if d <= 0 {
		panic(fmt.Sprintf("memory: SetDeadlockTimeout(%v): the timeout must be positive", d))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deadlockTimeout = d
}

// Terminate ends the session or transaction that Inspect lists as pid and frees
// its locks, like pg_terminate_backend. It ignores a pid that is not in use.
func (b *Backend) Terminate(pid int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.sessions[pid]; s != nil {
		b.kill(s, errTerminated)
	}
}
