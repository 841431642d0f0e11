package fault

import (
	"database/sql"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *site) primaryOf(b backend.Backend) backend.ServerID {
	s.Helper()
	server, err := b.Primary(s.timeout(testenv.Timeout))
	s.must(err)
	return server
}

func (s *site) awaitStandbys(n int) {
	s.Helper()
	s.eventually("the standbys to be counted", func() bool { return ask[int](s, `SELECT count(*) FROM pg_stat_replication`) == n })
}

func TestPrimaryOpensAndClosesNothingUntilAFailoverIsSuspected(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		proxy := s.proxy(s.dsn)
		db := s.open(proxy.DSN())
		b := sqlbackend.New(db)
		if server := s.primaryOf(b); server != "" || proxy.Conns() != 0 {
			s.Fatalf("on an empty pool, Primary = %q and opened %d connections", server, proxy.Conns())
		}
		c := s.connect(b)
		sessions := func() string {
			s.must(c.Renew())
			if server := s.primaryOf(b); server != c.Origin().Server {
				s.Fatalf("Primary = %q, want %q", server, c.Origin().Server)
			}
			return ask[string](s, `SELECT array_agg(pid ORDER BY pid)::text`+otherSessions)
		}
		for idle := range 3 {
			s.fillIdle(db, idle)
			if first, second := sessions(), sessions(); first != second || proxy.Conns() != 1+idle {
				s.Fatalf("with %d idle, the sessions went from %s to %s, and %d are open", idle, first, second, proxy.Conns())
			}
		}

		calm := sessions()
		s.exec(s.admin, `ALTER SYSTEM SET default_transaction_read_only = on`)
		s.exec(s.admin, `SELECT pg_reload_conf()`)
		s.eventually("a new connection, once the server is read-only", func() bool { return sessions() != calm })
	})
}

// follower is a backend with a session on the old primary.
type follower struct {
	name string
	*sqlbackend.Backend
	db     *sql.DB
	pinned backend.Conn
}

func TestPrimaryFollowsAMovedAddress(t *testing.T) {
	t.Parallel()
	old := testenv.StartServer(t)
	standby := old.StartReplica(t)
	s := newSite(t, "pgx", old.DSN())
	s.awaitStandbys(1)
	// With these denied, nothing but the order of dialling tells the servers apart.
	s.exec(s.admin, `CREATE ROLE blind; REVOKE EXECUTE ON FUNCTION pg_control_system, pg_stat_get_activity FROM PUBLIC`)
	s.exec(s.admin, `GRANT EXECUTE ON FUNCTION pg_control_system, pg_stat_get_activity TO pg_signal_backend`)
	promoted := newSite(t, "pgx", standby.DSN())
	s.eventually("the role on the standby", func() bool {
		return ask[bool](promoted, `SELECT proacl::text LIKE '%pg_signal_backend%' IS TRUE FROM pg_proc WHERE proname = 'pg_stat_get_activity'`)
	})
	proxy := s.proxy(s.dsn)
	dsn := ordinaryRole(proxy.DSN())

	var followers []follower
	follow := func(name string, db *sql.DB, idle int, opts ...sqlbackend.Option) {
		b := sqlbackend.New(db, opts...)
		followers = append(followers, follower{name, b, db, s.connect(b)})
		if idle > 0 {
			s.fillIdle(db, idle)
		}
	}
	for _, driver := range testenv.Drivers {
		follow(driver+" with no idle connection", testenv.Open(t, driver, dsn), 0)
		follow(driver+" with idle connections", testenv.Open(t, driver, dsn), 3)
		follow(driver+" that is told little", testenv.Open(t, driver, testenv.WithParam(dsn, "role", "blind")), 3)
		one := testenv.Open(t, driver, dsn)
		one.SetMaxOpenConns(1)
		follow(driver+" on a dedicated pool of one", one, 0, sqlbackend.Dedicated())
	}
	behind := s.openPgxpool(proxy.DSN())
	follow("pgxpool", behind, 0)
	s.fillPool(behind, 3)
	// This one makes only short calls, and so sends no heartbeat.
	occasional := sqlbackend.New(s.open(dsn))
	s.must(s.connect(occasional).Close())
	was := followers[0].pinned.Origin().Server

	standby.Promote()
	s.awaitStandbys(0)
	for _, f := range followers {
		s.must(f.pinned.Renew())
		if server := s.primaryOf(f); server != was {
			s.Fatalf("%s: before the move, Primary = %q, want %q", f.name, server, was)
		}
	}
	time.Sleep(time.Second) // a session that has just been dialled counts as new
	stale := s.borrow(followers[1].db, 1)[0]
	staleAndBlind := s.borrow(followers[2].db, 1)[0]

	proxy.Repoint(standby.DSN())
	now := promoted.serverOf(promoted.admin)
	if server := s.connect(occasional).Origin().Server; server != now {
		s.Errorf("the first call since before the promotion is on %q, want %q", server, now)
	}
	for _, f := range followers {
		traits, _ := f.Traits()
		if server := s.primaryOf(f); server != now {
			s.Errorf("%s: Primary = %q, want %q", f.name, server, now)
		}
		if limit := f.db.Stats().MaxOpenConnections; limit != traits.PoolSize {
			s.Errorf("%s: the pool's limit went from %d to %d", f.name, traits.PoolSize, limit)
		}
		s.must(f.pinned.Close()) // leaves an idle connection to the old primary
		if server := s.primaryOf(f); server != now {
			s.Errorf("%s: a stale connection made Primary %q", f.name, server)
		}
	}
	s.must(stale.Close())
	s.must(staleAndBlind.Close())
	for _, f := range followers {
		if server := s.connect(f).Origin().Server; server != now {
			s.Errorf("%s: a new session is on %q, want %q", f.name, server, now)
		}
	}

	// A new connection to the old primary does not bring it back either.
	proxy.Repoint(old.DSN())
	if c, err := followers[0].Connect(s.Context(), defaultLease); err == nil {
		s.Errorf("Connect gave a session on %q", c.Origin().Server)
		s.must(c.Close())
	}
}

func TestReplicaOrFailureMeansNothingAndARestartIsFollowed(t *testing.T) {
	t.Parallel()
	primary := testenv.StartServer(t)
	replica := primary.StartReplica(t)
	s := newSite(t, "postgres", primary.DSN())
	proxy := s.proxy(s.dsn)
	var followers []follower
	for _, driver := range testenv.Drivers {
		db := testenv.Open(t, driver, proxy.DSN())
		b := sqlbackend.New(db)
		followers = append(followers, follower{driver, b, db, s.connect(b)})
	}
	was := followers[0].pinned.Origin().Server

	proxy.Repoint(replica.DSN())
	for _, f := range followers {
		s.fillIdle(f.db, 1)
		if server := s.primaryOf(f); server != was {
			s.Errorf("%s: on a replica, Primary = %q, want %q", f.name, server, was)
		}
	}
	proxy.Silence()
	for _, f := range followers {
		if server, err := f.Primary(s.timeout(patience)); server != was || err == nil {
			s.Errorf("%s: in a silence, Primary = %q, %v; want %q and an error", f.name, server, err, was)
		}
	}
	proxy.Restore()

	proxy.Repoint(primary.DSN())
	primary.Restart()
	for _, f := range followers {
		f.db.SetMaxIdleConns(0)
		if server := s.connect(f).Origin().Server; server == was || s.primaryOf(f) != server {
			s.Errorf("%s: after a restart a session is on %q, and Primary = %q; before it was %q", f.name, server, s.primaryOf(f), was)
		}
	}
}
