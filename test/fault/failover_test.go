//go:build unix

package fault

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// failover is one test's view of a promotion that several tests share, since a
// pair of servers costs more than all of them.
type failover struct {
	// address leads to the primary, and after happen to its successor.
	address string
	// happen has the standby promoted and moves the address. The operator moves too.
	happen func() (promoted, moved time.Time)
}

// failoverCase is a test, and how its clients reach the server.
type failoverCase struct {
	name   string
	pooled bool
	test   func(*site, failover)
}

// acrossAFailover runs each case on each driver. With silent, the old primary
// stops answering before the promotion.
func acrossAFailover(t *testing.T, silent bool, cases ...failoverCase) {
	primary := testenv.StartServer(t)
	operator := newSite(t, "postgres", primary.DSN())
	for i := range len(cases) * len(testenv.Drivers) {
		operator.exec(operator.admin, fmt.Sprint("CREATE DATABASE case_", i))
	}
	standby := primary.StartStandby(t)

	var ready, running sync.WaitGroup
	defer running.Wait()
	var promoted time.Time
	promotion := make(chan struct{})
	defer close(promotion)
	for i := range len(cases) * len(testenv.Drivers) {
		c, driver := cases[i/len(testenv.Drivers)], testenv.Drivers[i%len(testenv.Drivers)]
		dsnOn := func(server *testenv.Server) string {
			return testenv.WithParam(server.DSN(), "dbname", fmt.Sprint("case_", i))
		}
		ready.Add(1)
		isReady := sync.OnceFunc(ready.Done)
		// These must all run at once, which t.Parallel does not promise.
		running.Go(func() {
			defer isReady()
			t.Run(driver+"/"+c.name, func(t *testing.T) {
				s := newSite(t, driver, dsnOn(primary))
				r := s.route(c.pooled)
				c.test(s, failover{address: r.dsn, happen: func() (_, moved time.Time) {
					isReady()
					if ready.Wait(); silent {
						r.wire.Silence()
					}
					<-promotion
					s.follow(dsnOn(standby))
					s.move(r, s.dsn, silent)
					return promoted, time.Now()
				}})
			})
		})
	}
	ready.Wait()
	promoted = time.Now()
	standby.Promote()
}

// follow moves the operator to another server.
func (s *site) follow(dsn string) {
	s.dsn = dsn
	s.admin = s.product().openAdmin()
}

// route is the way from clients to the primary.
type route struct {
	dsn string
	// wire is its last leg.
	wire   *testenv.Proxy
	pooler *testenv.PgBouncer // or nil
}

func (s *site) route(pooled bool, poolerSettings ...string) *route {
	r := &route{wire: s.proxy(s.dsn)}
	if r.dsn = r.wire.DSN(); pooled {
		// PgBouncer counts a login that a reload interrupts as failed, and by default then leads nowhere for 15 s.
		r.pooler = testenv.NewPgBouncer(s.T, r.dsn, testenv.TransactionMode, append(poolerSettings, "server_login_retry=0.2")...)
		r.dsn = r.pooler.DSN
	}
	return r
}

// move repoints the pooler if there is one, and otherwise the name. Open
// connections stay with the old primary, and silent if they were.
func (s *site) move(r *route, dsn string, silent bool) {
	if r.pooler != nil {
		r.wire = s.proxy(dsn)
		r.pooler.Repoint(r.wire.DSN())
		return
	}
	if r.wire.Repoint(dsn); silent {
		r.wire.SilenceOpen()
	}
}

func TestFailoverWithTheOldPrimarySilent(t *testing.T) {
	t.Parallel()
	acrossAFailover(t, true,
		failoverCase{"direct", false, wantOneHolderThroughout},
		failoverCase{"pooled", true, wantOneHolderThroughout},
		failoverCase{"idle connections", false, wantLeaderToResume},
	)
}

func TestFailoverWithTheOldPrimaryAnswering(t *testing.T) {
	t.Parallel()
	acrossAFailover(t, false,
		failoverCase{"direct", false, wantOneHolderThroughout},
		failoverCase{"pooled", true, wantOneHolderThroughout},
		failoverCase{"leftover connections", false, wantLeaderToOutliveLeftovers},
		failoverCase{"before and after", false, wantNoCostBeforeOrLongAfter},
	)
}

// A connection that was in use at the move still leads to the old primary.
func wantLeaderToOutliveLeftovers(s *site, f failover) {
	c := s.client(f.address, withShortLease)
	leftovers := s.borrow(c.db, 4)
	first := s.take(c, viaLock, key(contested))
	time.Sleep(heartbeat) // for the Locker to have counted the standby
	f.happen()
	s.wantLoss(first, shortLease)

	terms := 0
	s.must(c.Lead(s.timeout(testenv.Timeout), key(contested), func(ctx context.Context) error {
		if terms++; terms == 1 {
			for _, conn := range leftovers {
				s.must(conn.Close())
			}
		}
		tx, err := c.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		return advisory.Guard(ctx, tx)
	}))
	s.eventually("the pool to leave the old primary", func() bool {
		onOld := 0
		for _, conn := range s.borrow(c.db, len(leftovers)) {
			var neverPromoted bool
			s.must(conn.QueryRowContext(s.Context(), `SELECT pg_last_wal_replay_lsn() IS NULL`).Scan(&neverPromoted))
			if s.must(conn.Close()); neverPromoted {
				onOld++
			}
		}
		return onOld == 0
	})
}

func wantOneHolderThroughout(s *site, f failover) {
	c := s.client(f.address, withShortLease)
	leader := s.take(c, viaOneTerm, advisory.All(key(contested), key(bystander), key(spare)))
	session := s.take(c, viaSession, key(spare+1))
	oldToken := s.token(leader)
	veterans := map[string]<-chan start{
		"a waiter":  timed(s.startBehind(s.watchedClient(f.address, withShortLease), viaDo, key(contested))),
		"a standby": timed(s.startBehind(s.watchedClient(f.address, withShortLease), viaOneTerm, key(bystander))),
	}
	time.Sleep(heartbeat) // for every Locker to have counted the standby
	stops := []<-chan time.Time{stopping(leader), stopping(session)}

	promoted, moved := f.happen()
	newcomers := map[string]<-chan start{
		"a new process": timed(s.start(s.Context(), s.client(f.address, withShortLease), viaDo, key(spare))),
		"a new Session": timed(s.start(s.Context(), s.client(f.address, withShortLease), viaSession, key(spare+1))),
	}
	s.wantPaused(s.client(f.address))

	var lastWork time.Time
	for _, stopped := range stops {
		if at := receive(s, "an old holder to stop", stopped, shortLease*4/5); at.After(lastWork) {
			lastWork = at
		}
	}
	s.Logf("the old holders stopped %v after the move", lastWork.Sub(moved))
	s.wantLoss(leader, 0)
	s.wantLoss(session, 0)
	pauseEnds := promoted.Add(shortLease)
	succeed := func(name string, started <-chan start, mayBeOnOldPrimary bool) {
		got := s.wantAfter(name, started, 2*shortLease, lastWork, "the old holders stopped")
		switch early := pauseEnds.Sub(got.at); {
		case early > 0 && mayBeOnOldPrimary: // and so must be told to leave it, like any holder there
			s.wantLoss(got.hold, max(0, shortLease*4/5-time.Since(moved)))
			return
		case early > 0:
			s.Errorf("%s started %v before the end of the pause", name, early)
		case got.session == nil:
			s.wantTokenAbove(got.hold, oldToken)
		}
		s.wantKept(got.hold)
	}
	for name, started := range veterans {
		succeed(name, started, true)
	}
	for name, started := range newcomers {
		succeed(name, started, false)
	}

	h := s.take(c, viaLock, key(contested))
	s.wantHeld(contested) // on the new primary
	s.wantKept(h)
}

// wantPaused takes a Locker with the default lease, on a server that was just promoted.
func (s *site) wantPaused(c client) {
	s.Helper()
	free := advisory.Name("free")
	for _, st := range holders {
		if err := st.once(s.Context(), c, free.Within(0)); err == nil || errors.Is(err, advisory.ErrBusy) {
			s.Errorf("a try by %s = %v, want an error that is not ErrBusy", st.name, err)
		}
	}
	s.must(viaDoTx.once(s.Context(), c, free.Within(0)))
}

func wantLeaderToResume(s *site, f failover) {
	c := s.client(f.address, withShortLease)
	terms := make(chan context.Context, 1)
	ctx, resign := context.WithCancel(s.Context())
	defer resign()
	result := async(func() error {
		return c.Lead(ctx, key(contested), func(term context.Context) error {
			terms <- term
			<-term.Done()
			return term.Err()
		})
	})
	first := receive(s, "the first term", terms, testenv.Timeout)
	s.fillIdle(c.db, 25)

	promoted, _ := f.happen()
	receive(s, "the second term", terms, 2*shortLease-time.Since(promoted))
	s.Logf("Lead resumed after %v", time.Since(promoted))
	s.wantError("the end of the first term", context.Cause(first), advisory.ErrLost)
	s.wantHeld(contested)
	resign()
	s.wantError("Lead", receive(s, "Lead", result, 0), context.Canceled)
}

func wantNoCostBeforeOrLongAfter(s *site, f failover) {
	s.wantSteadyConnections()
	_, moved := f.happen()
	s.must(viaDoConn.once(s.Context(), s.client(f.address), key(contested).Within(0)))
	s.must(viaDo.once(s.Context(), s.client(f.address, advisory.WithGrace(0)), key(contested).Within(0)))

	const rounding = time.Second // the server dates its promotion in whole seconds
	time.Sleep(shortLease + rounding - time.Since(moved))
	s.must(viaDo.once(s.Context(), s.client(f.address, withShortLease), key(contested).Within(0)))
}

// wantSteadyConnections holds a lock through several looks at the address.
func (s *site) wantSteadyConnections() {
	s.Helper()
	proxy := s.proxy(s.dsn)
	c := s.client(proxy.DSN(), withShortLease)
	s.fillIdle(c.db, 3)
	h := s.take(c, viaDo, key(contested))
	time.Sleep(shortLease / 2)
	s.wantKept(h)
	if opened, open := proxy.Accepted(), proxy.Conns(); opened != 3 || open != 3 {
		s.Errorf("%d connections were opened and %d are open, want the pool's first 3", opened, open)
	}
}

func TestWatchingTheAddressOpensAndClosesNoConnection(t *testing.T) {
	t.Parallel()
	onEachProduct(t, (*site).wantSteadyConnections)
}

// A try fails during a pause, so one that succeeds shows that there is none.
func TestNewOrRestartedServerGrantsAtOnceAndItsTokensRise(t *testing.T) {
	t.Parallel()
	onOwnServerOfEachProduct(t, func(s *site, server restartable) {
		veteran := s.client(s.dsn)
		var last int64
		for _, event := range []func(){func() {}, server.Restart, func() { server.Crash(); server.Start() }} {
			event()
			for _, c := range []client{s.client(s.dsn), veteran} {
				h := s.take(c, viaDo, key(contested).Within(0))
				last = s.wantTokenAbove(h, last)
				s.wantKept(h)
			}
		}
	})
}
