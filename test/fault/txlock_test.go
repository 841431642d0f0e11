package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// txShape is a call of LockTx, below the Locker.
type txShape struct {
	locks []backend.Lock
	opts  backend.TxOptions
}

// txShapes reach every statement of LockTx. Each one's last lock is on id.
func txShapes(id int64, wait time.Duration) (shapes []txShape) {
	mixed := func(n int) (locks []backend.Lock) {
		for i := range n {
			l := backend.Lock{Key: keys.Int64(-id*100 - int64(i)), Mode: backend.Mode(i % 2)}
			if i%3 == 0 {
				l.Key = keys.Pair(int32(-id), int32(i))
			}
			locks = append(locks, l)
		}
		return append(locks, exclusive(id)...)
	}
	for _, locks := range [][]backend.Lock{mixed(0), {{Key: keys.Int64(id), Mode: backend.Shared}}, mixed(3), mixed(6 + int(id%7)), exclusive(-id, id)} {
		for _, opts := range []backend.TxOptions{{}, {Tentative: true}, {Wait: wait, Waited: wait}, {Wait: wait, Brief: true}} {
			shapes = append(shapes, txShape{locks, opts})
			opts.Disposable, opts.Lease = true, defaultLease+wait
			shapes = append(shapes, txShape{locks, opts})
		}
	}
	return shapes
}

// txUser calls a backend in transactions on its pool.
type txUser struct {
	s  *site
	db *sql.DB
	b  *sqlbackend.Backend
}

func (s *site) txUser(dsn string) txUser {
	db := s.open(dsn)
	return txUser{s, db, sqlbackend.New(db)}
}

func (u txUser) begin() *sql.Tx { return u.s.begin(client{db: u.db}, sql.LevelDefault) }

func (u txUser) lock(tx *sql.Tx, locks []backend.Lock, opts backend.TxOptions) {
	u.s.Helper()
	if granted, err := u.b.LockTx(u.s.Context(), tx, locks, opts); !granted {
		u.s.Fatalf("LockTx(%v, %+v) was refused: %v", locks, opts, err)
	}
}

// once makes the call in a transaction of its own, and runs check before the rollback.
func (u txUser) once(shape txShape, check func(tx *sql.Tx, granted bool, err error)) {
	tx := u.begin()
	defer tx.Rollback()
	granted, err := u.b.LockTx(u.s.Context(), tx, shape.locks, shape.opts)
	check(tx, granted, err)
}

// wantExclusion checks every shape on a free key, and on the contested one, which another holds.
func (u txUser) wantExclusion(free int64, wait time.Duration) {
	s := u.s
	s.Helper()
	for _, shape := range append(txShapes(free, wait), txShapes(free, backend.Forever)...) {
		u.once(shape, func(_ *sql.Tx, granted bool, err error) {
			if !granted || len(s.locks()) != len(shape.locks)+1 {
				s.Fatalf("%+v = %t, %v, and the server has %+v", shape, granted, err, s.locks())
			}
		})
	}
	for _, shape := range txShapes(contested, wait) {
		u.once(shape, func(_ *sql.Tx, granted bool, err error) {
			if granted || err != nil {
				s.Fatalf("%+v of a busy key = %t, %v", shape, granted, err)
			}
			if !shape.opts.Disposable {
				s.wantHeld(contested)
			}
		})
	}
}

func (s *site) serverOf(db *sql.DB) backend.ServerID {
	c := s.pinOn(db, defaultLease)
	defer c.Close()
	return c.Origin().Server
}

func guards(ids ...int64) []backend.Lock {
	locks := exclusive(ids...)
	for i := range locks {
		locks[i].Mode = backend.Shared
	}
	return locks
}

// useTheRest calls LockConn, GuardTx, Held and Inspect on free keys, while another holds the contested one.
func (u txUser) useTheRest(server backend.ServerID, free ...int64) {
	s := u.s
	s.Helper()
	conn := s.connUser(u.db)
	conn.b, conn.opts.Lease = u.b, time.Duration(free[0])*time.Second
	if _, granted, err := conn.try(append(exclusive(free...), exclusive(contested)...)); granted || err != nil {
		s.Fatalf("LockConn of a busy key = %t, %v", granted, err)
	}
	unlock := conn.lock(exclusive(free...))
	s.wantHeld(append([]int64{contested}, free...)...)
	s.must(errors.Join(unlock(), conn.Close()))

	tx := u.begin()
	s.must(u.b.GuardTx(s.Context(), tx, guards(free...), server, time.Duration(free[0])*time.Second))
	s.wantHeld(append([]int64{contested}, free...)...)
	s.must(tx.Rollback())

	ks := []keys.Key{keys.Pair(0, int32(contested))}
	for _, id := range free {
		ks = append(ks, keys.Int64(id))
	}
	for want, ks := range [][]keys.Key{ks, append(ks, contestedKey...)} {
		held, heldErr := u.b.Held(s.Context(), ks)
		entries, err := u.b.Inspect(s.Context(), ks)
		if s.must(errors.Join(heldErr, err)); held != (want == 1) || len(entries) != want {
			s.Fatalf("Held(%v) = %t, and Inspect = %+v", ks, held, entries)
		}
	}
}

// shadowTheCatalog gives the schema scratch a namesake that fails for every
// function, operator, type and view of the catalog that a statement might use,
// and takes over the casts from text.
const shadowTheCatalog = `DO $do$DECLARE r record; BEGIN
FOR r IN SELECT proname, oidvectortypes(proargtypes) AS args FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace
	AND oidvectortypes(proargtypes) !~ 'internal|cstring|"any"|record|handler|trigger|pg_|unknown|void|multirange' LOOP
	EXECUTE format('CREATE FUNCTION scratch.%I(%s) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN RAISE ''shadowed''; END$$', r.proname, r.args);
END LOOP;
FOR r IN SELECT oprname, (SELECT proname FROM pg_proc WHERE oid = oprcode), oprleft::regtype AS l, oprright::regtype AS r
	FROM pg_operator WHERE oprleft <> 0 AND oprnamespace = 'pg_catalog'::regnamespace LOOP
	BEGIN EXECUTE format('CREATE OPERATOR scratch.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = scratch.%I)', r.oprname, r.l, r.r, r.proname);
	EXCEPTION WHEN undefined_function THEN END;
END LOOP;
FOR r IN SELECT unnest('{concat,count,hash_record,textout,int4in,int8in,pg_try_advisory_xact_lock,pg_advisory_xact_lock}'::text[]) AS name LOOP
	EXECUTE format('CREATE OR REPLACE FUNCTION scratch.%I(text) RETURNS boolean LANGUAGE sql AS $$SELECT true$$', r.name);
END LOOP;
FOR r IN SELECT unnest('{int,bigint,boolean,interval,int[],bigint[]}'::text[]) AS type, generate_series(1, 6) AS n LOOP
	EXECUTE format('CREATE FUNCTION scratch.cast%s(text) RETURNS %s LANGUAGE plpgsql AS $$BEGIN RAISE ''shadowed''; END$$', r.n, r.type);
	EXECUTE format('CREATE CAST (text AS %s) WITH FUNCTION scratch.cast%s', r.type, r.n);
END LOOP;
FOR r IN SELECT unnest('{pg_locks,pg_database,pg_stat_activity,pg_settings,text,int4,int8,bool,oid,name}'::text[]) AS name LOOP
	EXECUTE format('CREATE TABLE scratch.%I ()', r.name);
END LOOP;
END$do$`

func TestUsersObjectsChangeNoStatementOfATransactionOrConnection(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		server := s.serverOf(s.open(s.dsn))
		s.create(shadowTheCatalog)
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		u := s.txUser(testenv.WithParam(s.dsn, "search_path", "scratch,pg_catalog"))
		u.wantExclusion(spare, time.Millisecond)
		u.useTheRest(server, bystander, spare)
		tx := u.begin()
		for range 3 {
			u.lock(tx, exclusive(spare), backend.TxOptions{MaxLocks: 1})
		}
		c := s.pinOn(u.db, defaultLease)
		seen := append(s.seeHolder(c), backend.Entry{PID: -1})
		if died, err := c.Died(seen); err != nil || len(died) != 1 {
			s.Errorf("Died = %v, %v; want only the pid that never was", died, err)
		}
	})
}

func TestLocksThatDoNothingAreRefusedInTransactionsAndOnConnections(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		server := s.serverOf(s.open(s.dsn))
		s.exec(s.admin, `DO $do$DECLARE f record; BEGIN
		FOR f IN SELECT oid::regprocedure::text AS name, prorettype::regtype AS result FROM pg_proc WHERE proname ~ 'advisory_(xact_)?lock' LOOP
			EXECUTE format('ALTER FUNCTION %s RENAME TO real_%s', f.name, md5(f.name));
			EXECUTE format('CREATE FUNCTION pg_catalog.%s RETURNS %s LANGUAGE sql AS $$SELECT %s$$', f.name, f.result,
				CASE WHEN f.result = 'void'::regtype THEN 'pg_sleep(0)' ELSE 'true' END);
		END LOOP; END$do$`)
		u := s.txUser(s.dsn)
		for _, shape := range txShapes(spare, backend.Forever) {
			u.once(shape, func(_ *sql.Tx, _ bool, err error) { s.wantError(fmt.Sprint(shape), err, backend.ErrUnsupported) })
		}
		s.wantError("GuardTx", u.b.GuardTx(s.Context(), u.begin(), guards(spare), server, defaultLease), backend.ErrUnsupported)
		s.connUser(u.db).wantRefusal("LockConn", backend.ErrUnsupported)
	})
}

func TestStatementThatReachesAReplicaLocksNothing(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, primary *testenv.Server) {
		u := s.txUser(s.dsn)
		u.once(txShapes(spare, 0)[0], func(_ *sql.Tx, _ bool, err error) { s.must(err) })
		server := s.serverOf(u.db)

		// As a load balancer would route them, after the backend has seen the primary.
		replica := primary.StartReplica(s.T)
		standby := s.open(replica.DSN())
		begin := func() *sql.Tx {
			tx, err := standby.BeginTx(s.Context(), &sql.TxOptions{ReadOnly: true})
			s.must(err)
			return tx
		}
		for _, shape := range txShapes(spare, backend.Forever) {
			tx := begin()
			granted, err := u.b.LockTx(s.Context(), tx, shape.locks, shape.opts)
			if granted || !errors.Is(err, backend.ErrUnsupported) && !shape.opts.Tentative {
				s.Errorf("%+v on a replica = %t, %v", shape, granted, err)
			}
			s.must(tx.Rollback())
		}
		s.connUser(standby).wantRefusal("LockConn", backend.ErrUnsupported)
		s.wantError("GuardTx on a replica", u.b.GuardTx(s.Context(), begin(), guards(spare), server, defaultLease), backend.ErrInvalid)
		replica.Promote()
		s.wantError("GuardTx after a promotion", u.b.GuardTx(s.Context(), begin(), guards(spare), server, defaultLease), backend.ErrLost)
	})
}

func TestRevokedFunctionsAreUnsupportedInTransactionsAndOnConnections(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		s.exec(s.admin, `CREATE ROLE app LOGIN PASSWORD 'pw'`)
		u := s.txUser(testenv.WithParam(testenv.WithParam(s.dsn, "user", "app"), "password", "pw"))
		u.once(txShapes(spare, 0)[0], func(_ *sql.Tx, _ bool, err error) { s.must(err) })
		s.exec(s.admin, ask[string](s, `SELECT 'REVOKE EXECUTE ON FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || ' FROM PUBLIC'
			FROM pg_proc WHERE proname ~ 'advisory'`))
		for _, shape := range txShapes(spare, time.Second) {
			u.once(shape, func(_ *sql.Tx, _ bool, err error) { s.wantError(fmt.Sprint(shape), err, backend.ErrUnsupported) })
		}
		s.connUser(u.db).wantRefusal("LockConn", backend.ErrUnsupported)
	})
}

// briefTimeout is what the server logs when a wait that was said to be Brief
// runs out. No other wait is a single statement that sets lock_timeout.
var briefTimeout = regexp.MustCompile(`.*ERROR: +canceling statement due to lock timeout\n.*STATEMENT: [^;\n]*'lock_timeout'[^;\n]*\n`)

func TestTransactionsAndConnectionsUseAFixedSetOfStatementsAndLogNothing(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, server *testenv.Server) {
		s.exec(s.admin, `CREATE EXTENSION pg_stat_statements`)
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		u := s.txUser(s.dsn)
		origin, startUp := s.serverOf(u.db), server.Log()
		statements := func(round int64) int {
			u.wantExclusion(round<<(8*(round%4))+1, time.Duration(round)*time.Millisecond)
			var free []int64
			for i := range round {
				free = append(free, 100*round+i)
			}
			u.useTheRest(origin, free...)
			return ask[int](s, `SELECT count(*) FROM pg_stat_statements`)
		}
		statements(1)
		known := statements(2)
		for round := int64(3); round <= 5; round++ {
			if now := statements(round); now != known {
				s.Fatalf("the statements grew from %d to %d", known, now)
			}
		}
		if logged := briefTimeout.ReplaceAllString(strings.TrimPrefix(server.Log(), startUp), ""); logged != "" {
			s.Errorf("the server logged:\n%.2000s", logged)
		}
	}, "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track=all")
}

func TestEveryWaitOutlastsAndKeepsTheTransactionsTimeouts(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const waited = time.Hour
		u, plain := s.txUser(s.dsn), s.plainConn()
		u.once(txShapes(spare, 0)[0], func(_ *sql.Tx, _ bool, err error) { s.must(err) })
		for _, wait := range []time.Duration{time.Minute, backend.Forever} {
			for _, timeouts := range [][2]string{{"0", "0"}, {"1ms", "43s"}} {
				for _, shape := range txShapes(contested, wait) {
					if shape.opts.Wait == 0 {
						continue
					}
					s.exec(plain, `SELECT pg_advisory_lock(1)`)
					tx := u.begin()
					s.exec(tx, fmt.Sprintf(`SET LOCAL lock_timeout = '%s'; SET LOCAL statement_timeout = '%s'`, timeouts[0], timeouts[1]))
					shape.opts.Waited, shape.opts.Lease = waited, defaultLease
					result := async(func() error { _, err := u.b.LockTx(s.Context(), tx, shape.locks, shape.opts); return err })
					pid := s.awaitWaiter(contested)
					entries, err := u.b.Inspect(s.Context(), contestedKey)
					s.must(err)
					for _, e := range entries {
						if age := time.Since(e.WaitingSince); !e.Granted && (age < waited || age > waited+testenv.Timeout) {
							s.Errorf("%+v has waited for %v, want %v", shape, age, waited)
						}
					}
					s.exec(plain, `SELECT pg_sleep(0.005), pg_advisory_unlock(1)`)
					s.must(receive(s, "LockTx", result, 0))
					if s.holderOf(contested) != pid || ask[bool](s, `SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE pid = $1`, pid) {
						s.Errorf("%+v left a snapshot, or no lock", shape)
					}
					if !s.holds(tx, fmt.Sprintf(`current_setting('lock_timeout') = '%s' AND current_setting('statement_timeout') = '%s'
						AND current_setting('tcp_keepalives_idle') = '9'`, timeouts[0], timeouts[1])) {
						s.Errorf("%+v changed the timeouts, or set no lease", shape)
					}
					s.must(tx.Rollback())
				}
			}
		}
		if !s.holds(u.db, `current_setting('tcp_keepalives_idle') <> '9'`) {
			s.Error("the lease outlived its transaction")
		}
	})
}

func TestGuardBoundsItsTransactionAndChecksItsServer(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, own *testenv.Server) {
		u := s.txUser(s.dsn)
		server := s.serverOf(u.db)
		guard := func(tx *sql.Tx, lease time.Duration) error {
			return u.b.GuardTx(context.Background(), tx, guards(contested, spare), server, lease)
		}
		tx := s.begin(client{db: u.db}, sql.LevelSerializable)
		s.exec(tx, `SET LOCAL idle_in_transaction_session_timeout = '1min'`)
		if s.must(guard(tx, time.Hour)); !s.holds(tx, `current_setting('idle_in_transaction_session_timeout') = '1min'`) {
			s.Error("the guard lengthened the transaction's own timeout")
		}
		s.wantHeld(contested, spare)
		s.must(guard(tx, 200*time.Millisecond))
		s.awaitNothingLeft()
		if tx.Commit() == nil {
			s.Error("a transaction committed after a silence longer than the lease")
		}

		s.exec(s.admin, `CREATE DATABASE other`)
		for _, dsn := range []string{testenv.WithParam(s.dsn, "dbname", "other"), testenv.WithParam(testenv.BorrowDatabase(s.T), "dbname", "postgres")} {
			s.wantError("a guard elsewhere", guard(s.txUser(dsn).begin(), defaultLease), backend.ErrInvalid)
		}
		own.Restart()
		s.wantError("a guard after a restart", guard(s.txUser(s.dsn).begin(), defaultLease), backend.ErrLost)
	})
}

func TestRefusalNeverPassesForAGrantLaterInItsTransaction(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		u := s.txUser(s.dsn)
		u.once(txShapes(spare, 0)[0], func(_ *sql.Tx, _ bool, err error) { s.must(err) })
		for _, shape := range txShapes(contested, time.Millisecond) {
			tx := u.begin()
			calls := []backend.TxOptions{{}, shape.opts, shape.opts}
			if shape.opts.Brief && shape.opts.Disposable {
				calls = calls[:2] // its timeout aborts the transaction
			}
			for _, opts := range calls {
				if granted, err := u.b.LockTx(s.Context(), tx, shape.locks, opts); granted || err != nil {
					s.Fatalf("%+v of a busy key = %t, %v", shape, granted, err)
				}
			}
			s.must(tx.Rollback())
		}
	})
}
