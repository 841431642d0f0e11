package mysql_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// These cases count on a server where nothing else happens, and make accounts.
func TestOnAPrivateServer(t *testing.T) {
	t.Parallel()
	server := testenv.StartMySQL(t, "performance_schema=OFF")
	root := clientOf(t, server.DSN())
	ours, theirs := root.account("ours"), root.account("theirs")

	died := func(heir *session, seen []backend.Entry) string {
		pids, err := heir.Died(seen)
		check(heir.t, err)
		return fmt.Sprint(pids)
	}
	look := func(s *session) []backend.Entry {
		seen, err := s.Inspect([]keys.Key{k})
		check(s.t, err)
		equal(s.t, "entries", len(seen), 1)
		return seen
	}
	kill := func(pid int) {
		root.exec(fmt.Sprint("KILL ", pid))
		root.awaitsGone(pid)
	}

	t.Run("another account sees a writer that waits for readers", func(t *testing.T) {
		c, other := clientOf(t, ours), clientOf(t, theirs)
		reader := c.session().takes(shared(k))
		writer := other.session()
		waiting := writer.waits(exclusive(k), backend.Forever)
		c.awaits(k, "exclusive-waiter shared")
		reader.releases(shared(k))
		check(t, result(t, waiting))
		c.sees(k, "exclusive")
	})

	for account, dsn := range map[string]string{"the same account": ours, "another account": theirs} {
		t.Run("a release and a disconnection are no death/"+account, func(t *testing.T) {
			c, heir := clientOf(t, dsn), clientOf(t, ours).session()
			c.db.SetMaxIdleConns(0)
			holder := c.session().takes(exclusive(k))
			seen := look(heir)
			check(t, holder.end())
			root.awaitsGone(holder.pid)
			equal(t, "Died", died(heir, seen), "[]")
		})
		for cause, end := range map[string]func(*session, *testenv.Proxy, context.CancelCauseFunc){
			"killed": func(s *session, _ *testenv.Proxy, _ context.CancelCauseFunc) { root.exec(fmt.Sprint("KILL ", s.pid)) },
			"given up": func(s *session, _ *testenv.Proxy, giveUp context.CancelCauseFunc) {
				giveUp(backend.ErrLost)
				wantErr(s.t, s.end(), backend.ErrLost)
			},
			"socket closed": func(s *session, proxy *testenv.Proxy, giveUp context.CancelCauseFunc) {
				sent := proxy.SilenceAfter(testenv.Containing("SELECT"))
				renewing := background(s.Renew)
				<-sent
				giveUp(nil)
				wantErr(s.t, result(s.t, renewing), backend.ErrLost)
				proxy.Restore()
			},
		} {
			t.Run("a death is seen at the grant/"+cause+"/"+account, func(t *testing.T) {
				proxy := testenv.StartProxy(t, dsn)
				ctx, giveUp := context.WithCancelCause(t.Context())
				defer giveUp(nil)
				conn, err := clientOf(t, proxy.DSN()).Connect(ctx, lease)
				check(t, err)
				holder, heir := &session{Conn: conn, t: t}, clientOf(t, ours).session()
				defer func() { _ = holder.end() }()
				holder.pid, err = holder.takes(exclusive(k)).PID()
				check(t, err)
				seen, got := look(heir), ""
				waiting := background(func() error {
					err := outcome(heir.Wait(exclusive(k), backend.Forever, 0))
					if err == nil {
						var pids []int
						pids, err = heir.Died(seen)
						got = fmt.Sprint(pids)
					}
					return err
				})
				root.awaits(k, "exclusive exclusive-waiter")
				end(holder, proxy, giveUp)
				check(t, result(t, waiting))
				equal(t, "Died", got, fmt.Sprint([]int{holder.pid}))
			})
		}
	}

	t.Run("a release is no death beside one", func(t *testing.T) {
		c := clientOf(t, ours)
		holder, heir := c.session().takes(exclusive(k)), c.session()
		seen := look(heir)
		kill(c.session().pid)
		check(t, holder.end())
		equal(t, "Died", died(heir, seen), "[]")
	})

	t.Run("no prepared statement is needed", func(t *testing.T) {
		root.exec("SET GLOBAL max_prepared_stmt_count = 0")
		defer root.exec("SET GLOBAL max_prepared_stmt_count = DEFAULT")
		exercise(clientOf(t, ours), clientOf(t, ours), 1)
	})

	t.Run("the user's functions do not stand in for the server's", func(t *testing.T) {
		root.exec("CREATE FUNCTION `is_used_lock`(name TEXT) RETURNS INT NO SQL RETURN NULL")
		root.exec("CREATE FUNCTION `get_lock`(name TEXT, t INT) RETURNS INT NO SQL RETURN 1")
		exercise(clientOf(t, root.dsn), clientOf(t, root.dsn), 2)
	})

	t.Run("a server that turns read-only loses its holders and takes no more", func(t *testing.T) {
		c := clientOf(t, ours)
		holder, conn := c.session().takes(exclusive(k)), c.conn()
		unlock, granted, err := c.lockConn(conn, 0, exclusive(k2))
		check(t, outcome(granted, err))
		check(t, unlock(t.Context()))
		equal(t, "a new server was promoted", holder.Origin().Promoted.IsZero(), true)

		root.exec("SET GLOBAL read_only = ON")
		refuses(c, "read-only")
		wantErr(t, holder.Renew(), backend.ErrLost, "no longer a writable primary")

		began := time.Now()
		root.exec("SET GLOBAL read_only = OFF")
		promotedSince(c.session(), began)
	})

	t.Run("a restart is a death and no promotion", func(t *testing.T) {
		c := clientOf(t, ours)
		holder, before := c.session().takes(exclusive(k)), c.session()
		seen, now := look(before), time.Now().Unix()
		// Two runs differ by the second in which they start.
		testenv.Eventually(t, "the next second", func() bool { return time.Now().Unix() > now })
		server.Crash()
		server.Start()
		heir := c.session()
		equal(t, "Died", died(heir, seen), fmt.Sprint([]int{holder.pid}))
		equal(t, "the ServerID is the same", heir.Origin().Server == before.Origin().Server, false)
		equal(t, "Promoted", heir.Origin().Promoted, time.Time{})
	})
}

func (c *client) awaitsGone(pid int) {
	testenv.Eventually(c.t, "the session to end", func() bool {
		return scalar[int](c.t, c.db, fmt.Sprint("SELECT COUNT(*) FROM information_schema.processlist WHERE id = ", pid)) == 0
	})
}

func promotedSince(s *session, began time.Time) {
	s.t.Helper()
	if at := s.Origin().Promoted; at.Before(began) || at.After(time.Now()) {
		s.t.Fatalf("Promoted = %v, want between %v and now", at, began)
	}
}
