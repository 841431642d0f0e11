package fault

import (
	"context"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// wantYoungTransactions watches lock connections for long enough that one which
// never committed would pass the bound.
func (s *site) wantYoungTransactions() {
	s.Helper()
	const bound = 2*heartbeat + slack
	for end := time.Now().Add(bound + heartbeat); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
		oldest := time.Duration(ask[int64](s, `SELECT (extract(epoch FROM max(clock_timestamp() - coalesce(xact_start, now()))) * 1e9)::int8`+
			otherSessions+` AND application_name LIKE 'lockkit %'`))
		if oldest > bound {
			s.Fatalf("a lock connection's transaction is %v old", oldest)
		}
	}
}

func TestHolderBuildsAnIndexConcurrentlyWhileOthersWait(t *testing.T) {
	t.Parallel()
	build := func(s *site, on execer, release func()) {
		s.create(`CREATE TABLE scratch.items AS SELECT generate_series(1, 1000) AS id`)
		var waits []waiter
		for _, st := range holders {
			waits = append(waits, s.start(s.Context(), s.client(s.dsn), st, key(contested).Shared()))
		}
		s.eventually("every waiter to queue", func() bool { return len(s.sessionsOn(contested, false)) == len(waits) })

		_, err := on.ExecContext(s.timeout(4*heartbeat+2*slack), `CREATE INDEX CONCURRENTLY by_id ON scratch.items (id)`)
		s.must(err)
		if !ask[bool](s, `SELECT indisvalid FROM pg_index WHERE indexrelid = 'scratch.by_id'::regclass`) {
			s.Error("the index is invalid")
		}
		s.wantYoungTransactions()
		s.stillWaiting(0, waits...)
		release()
		for _, w := range waits {
			s.wantKept(s.granted(w, 0))
		}
	}
	// The server sees this cycle, and would end it by failing one side.
	t.Run("on the session that holds the lock", func(t *testing.T) {
		t.Parallel()
		onEachDriver(t, func(s *site) {
			plain := s.plainConn()
			s.exec(plain, `SELECT pg_advisory_lock($1)`, contested)
			build(s, plain, func() { s.exec(plain, `SELECT pg_advisory_unlock($1)`, contested) })
		})
	})
	// This one it cannot see, so it would last for ever.
	t.Run("under Do", func(t *testing.T) {
		t.Parallel()
		onEachDriver(t, func(s *site) {
			h := s.take(s.client(s.dsn), viaDo, key(contested))
			build(s, s.plainConn(), func() { s.wantKept(h) })
		})
	})
}

func TestBusyConnectionDoesNotHoldBackVacuum(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn, advisory.WithMaxConns(1))
		h := s.take(c, viaLock, key(contested))
		stop := s.repeat(func() error {
			time.Sleep(20 * time.Millisecond)
			// Two keys make a statement with parameters, whose snapshot stays until the commit.
			return viaLock.once(context.Background(), c, advisory.All(key(bystander), key(spare)))
		})
		s.wantYoungTransactions()
		stop()
		s.eventually("the idle holder to drop its snapshot", func() bool {
			return ask[int](s, `SELECT count(backend_xmin)`+otherSessions) == 0
		})
		s.wantKept(h)
	})
}
