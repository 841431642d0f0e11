package fault

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// shadow replaces one of the server's own functions in this database, until the
// test ends. The body may call the original, whose name then begins with real_.
func (s *site) shadow(signature, body string) (dsn string) {
	call, _, _ := strings.Cut(signature, " RETURNS ")
	name, _, _ := strings.Cut(call, "(")
	s.exec(s.admin, `ALTER FUNCTION pg_catalog.`+call+` RENAME TO real_`+name+`;
		CREATE FUNCTION pg_catalog.`+signature+` LANGUAGE plpgsql AS $$BEGIN `+body+` END$$`)
	s.Cleanup(func() {
		s.exec(s.admin, `DROP FUNCTION pg_catalog.`+call+`; ALTER FUNCTION pg_catalog.real_`+call+` RENAME TO `+name)
	})
	return s.dsn
}

const poisoned int64 = 99

// afterPoisonedTry returns a DSN on which a try for the poisoned key takes it and then does action.
func (s *site) afterPoisonedTry(action string) (dsn string) {
	s.create(`CREATE SEQUENCE scratch.calls`)
	return s.shadow(`pg_try_advisory_lock(k bigint) RETURNS boolean`, fmt.Sprintf(`
		IF NOT real_pg_try_advisory_lock(k) THEN RETURN false; END IF;
		IF k = %d THEN %s; END IF;
		RETURN true;`, poisoned, action))
}

// lockBeside takes and releases r on the connection that h is on.
func (s *site) lockBeside(h hold, c client, r advisory.Request) error {
	if h.session == nil {
		return viaLock.once(s.Context(), c, r)
	}
	if err := h.session.Lock(s.Context(), r); err != nil {
		return err
	}
	return h.session.Unlock(r)
}

func TestFailedStatementKeepsNothingAndSparesOtherLocks(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		c := s.client(s.afterPoisonedTry(`RAISE 'out of order'`), advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		for _, r := range []advisory.Request{key(poisoned), advisory.All(key(bystander), key(spare).Shared(), key(poisoned))} {
			err := s.lockBeside(h, c, r)
			var server interface{ SQLState() string }
			if !errors.As(err, &server) || server.SQLState() != "P0001" || errors.Is(err, advisory.ErrLost) {
				s.Fatalf("the failed call returned %v, want the server's error", err)
			}
			s.wantHeld(contested)
		}
		s.must(s.lockBeside(h, c, key(spare)))
		s.wantKept(h)
	})
}

func TestLeaseSurvivesAFailedStatement(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		proxy := s.proxy(s.afterPoisonedTry(`RAISE 'out of order'`))
		c := s.client(proxy.DSN(), withShortLease, advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		if s.lockBeside(h, c, key(poisoned)) == nil {
			s.Fatal("the statement did not fail")
		}
		s.cutOff(proxy, h, shortLease)

		// Again, with the silence between the failure and its repair.
		h = s.take(c, st, key(contested))
		sent := proxy.SilenceAfter(testenv.Containing(fmt.Sprintf("'%d'", poisoned)))
		failed := async(func() error { return s.lockBeside(h, c, key(poisoned)) })
		receive(s, "the failing statement", sent, 0)
		s.cutOff(proxy, h, shortLease)
		if receive(s, "the failing call", failed, shortLease) == nil {
			s.Error("the statement did not fail")
		}
	})
}

func TestStatementCancelledByAnOperatorIsRetried(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		dsn := s.afterPoisonedTry(`IF nextval('scratch.calls') = 1 THEN PERFORM pg_sleep(60); END IF`)
		c := s.client(dsn, advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		result := async(func() error { return s.lockBeside(h, c, advisory.All(key(bystander), key(poisoned))) })
		s.eventually("a statement to cancel", func() bool {
			return ask[int](s, `SELECT count(pg_cancel_backend(pid))`+otherSessions+` AND wait_event = 'PgSleep'`) > 0
		})
		s.must(receive(s, "the cancelled call", result, 0))
		s.wantHeld(contested)
		s.wantKept(h)
	})
}

func TestRepeatedCancelsHarmNoHolderAndNoWaiter(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c, rival := s.client(s.dsn), s.client(s.dsn)
		lock, session := s.take(c, viaLock, key(contested)), s.take(c, viaSession, key(bystander))
		behindLock := s.start(s.Context(), rival, viaSession, key(contested))
		behindSession := s.start(s.Context(), rival, viaLock, key(bystander))
		s.awaitWaiter(contested)
		s.awaitWaiter(bystander)

		stop := s.repeat(func() error {
			time.Sleep(5 * time.Millisecond)
			return viaLock.once(context.Background(), c, key(spare))
		}, func() error {
			time.Sleep(20 * time.Millisecond)
			_, err := s.admin.Exec(`SELECT pg_cancel_backend(pid)` + otherSessions + ` AND application_name LIKE 'lockkit %'`)
			return err
		})
		s.stillWaiting(3*heartbeat, behindLock, behindSession)
		stop()
		s.wantKept(lock)
		s.wantKept(session)
		s.wantKept(s.granted(behindLock, 0))
		s.wantKept(s.granted(behindSession, 0))
		s.wantHeld()
	})
}
