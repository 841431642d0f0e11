package fault

import (
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestFloodOfLocksStopsShortOfTheServersTable(t *testing.T) {
	const (
		asked     = 100_000
		lockTable = 64 * 100 // PostgreSQL's defaults
	)
	ks := make([]keys.Key, asked)
	for i := range ks {
		ks[i] = keys.Int64(int64(i))
	}
	onOwnServer(t, func(s *site, server *testenv.Server) {
		s.create(`CREATE TABLE scratch.orders (id int)`)
		startUp := server.Log()
		neighbour := s.open(s.dsn)
		neighbour.SetMaxIdleConns(0) // a full table fails new connections too
		write := func() error {
			time.Sleep(50 * time.Millisecond)
			_, err := neighbour.Exec(`INSERT INTO scratch.orders VALUES (1)`)
			return err
		}
		stop := s.repeat(write)

		all := advisory.Key(ks...)
		for _, st := range allWaiters {
			// A new Locker, which has yet to learn the server's limits.
			s.wantError(st.name+" of all at once", s.refused(s.start(s.Context(), s.client(s.dsn), st, all), testenv.Timeout), advisory.ErrLimit)
			s.wantHeld()
		}
		c := s.client(s.dsn)
		_, err := c.TryEach(s.timeout(testenv.Timeout), advisory.Key(ks[:lockTable]...))
		s.wantError("TryEach", err, advisory.ErrLimit)
		s.wantHeld()

		var locks []*advisory.Lock
		for _, k := range ks {
			if lock, err := c.Lock(s.Context(), advisory.Key(k)); err == nil {
				locks = append(locks, lock)
			} else if !errors.Is(err, advisory.ErrLimit) || len(locks) > lockTable/2 {
				s.Fatalf("after %d locks: %v", len(locks), err)
			}
		}
		if len(locks) != lockTable/2 {
			s.Errorf("%d locks were granted one by one, want half of the table of %d", len(locks), lockTable)
		}
		s.wantError("a Session of the full Locker", viaSession.once(s.Context(), c, advisory.Name("more")), advisory.ErrLimit)
		s.must(write())
		s.must(advisory.UnlockAll(locks...))

		session, err := c.Session(s.Context())
		s.must(err)
		taken := 0
		for ; err == nil; taken++ {
			err = session.Lock(s.Context(), advisory.Key(ks[taken]))
		}
		if s.wantError("Session.Lock", err, advisory.ErrLimit); taken-1 != lockTable/2 {
			s.Errorf("a Session took %d locks, want half of the table of %d", taken-1, lockTable)
		}
		s.must(session.Close())

		stop()
		s.wantWorking(c, viaLock)
		if logged := strings.TrimPrefix(server.Log(), startUp); logged != "" {
			s.Errorf("the server logged:\n%.2000s", logged)
		}
	}, "max_connections=100")
}

func TestTableThatOthersFilledIsALimitToo(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		c := s.client(s.dsn)
		h := s.take(c, viaLock, key(contested))
		// Within the Locker's limit, and long enough that an error which quoted the keys would pass 30,000 bytes.
		names := make([]string, 3000)
		for i := range names {
			names[i] = strconv.Itoa(i)
		}
		plain := s.plainConn()
		s.exec(plain, `DO $$DECLARE n int := 0; BEGIN
			BEGIN LOOP n := n + 1; PERFORM pg_advisory_lock(7, n); END LOOP; EXCEPTION WHEN out_of_memory THEN END;
			PERFORM pg_advisory_unlock(7, i) FROM generate_series(1, 1000) AS i;
		END$$`)
		for _, st := range allWaiters {
			s.wantError(st.name, s.refused(s.start(s.Context(), c, st, advisory.Name(names...)), defaultLease), advisory.ErrLimit)
		}
		s.exec(plain, `SELECT pg_advisory_unlock_all()`)
		s.wantHeld(contested)
		s.wantKept(h)
	}, "max_connections=100")
}

func TestManyCallsInOneTransactionStopShortOfTheServersTable(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		const half = 10 * 100 / 2
		c := s.client(s.dsn)
		tx := s.begin(c, sql.LevelDefault)
		var err error
		taken := int64(0)
		for ; err == nil; taken++ {
			err = c.LockTx(s.Context(), tx, key(taken))
		}
		if s.wantError("LockTx", err, advisory.ErrLimit); taken-1 != half {
			s.Errorf("the transaction took %d locks, want %d", taken-1, half)
		}
		s.must(c.LockTx(s.Context(), tx, key(0)))
		s.must(tx.Commit())
	}, "max_connections=100", "max_locks_per_transaction=10")
}

func TestTransactionsLimitCountsDistinctLocksThatItStillHolds(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		u := s.txUser(s.dsn)
		for _, wait := range []time.Duration{0, time.Minute, backend.Forever} {
			tx, opts := u.begin(), backend.TxOptions{MaxLocks: 4, Wait: wait}
			wantLimit := func(locks []backend.Lock) {
				s.Helper()
				_, err := u.b.LockTx(s.Context(), tx, locks, opts)
				s.wantError("LockTx", err, advisory.ErrLimit)
			}
			first := opts
			first.Disposable = true
			u.lock(tx, exclusive(1), first)
			for range 10 {
				u.lock(tx, exclusive(2), opts)
				u.lock(tx, exclusive(1, 2), opts)
			}
			s.exec(tx, `SAVEPOINT two`)
			wantLimit(exclusive(3, 4, 5))
			u.lock(tx, exclusive(2, 3, 4), opts)
			wantLimit(exclusive(5))
			wantLimit(guards(1))
			s.exec(tx, `ROLLBACK TO two`)
			u.lock(tx, exclusive(5, 6), opts)
			s.exec(tx, `RELEASE two`)
			wantLimit(exclusive(7))
			s.wantHeld(1, 2, 5, 6)
			s.must(tx.Commit())
		}
	})
}
