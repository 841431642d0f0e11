//go:build unix

package fault

import (
	"context"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// timeToStop is how long a well-behaved holder works on after it is told.
const timeToStop = 20 * time.Millisecond

// succession is a call that waits for a holder, and when each of them ran.
type succession struct {
	style   style
	request advisory.Request
	started <-chan start
}

// start is how and when a wait ended.
type start struct {
	outcome
	at time.Time
}

func timed(w waiter) <-chan start {
	return async(func() start { return start{<-w, time.Now()} })
}

// stopping plays the rest of h's work, and gives the time at which it is over.
func stopping(h hold) <-chan time.Time {
	return async(func() time.Time {
		<-h.ctx.Done()
		time.Sleep(timeToStop)
		return time.Now()
	})
}

// wantAfter checks that a wait ended with a grant, and no sooner than earliest.
func (s *site) wantAfter(who string, started <-chan start, bound time.Duration, earliest time.Time, what string) start {
	s.Helper()
	got := receive(s, who+"'s grant", started, bound)
	if got.err != nil {
		s.Fatalf("%s: %v", who, got.err)
	}
	if got.at.Before(earliest) {
		s.Errorf("%s started %v before %s", who, earliest.Sub(got.at), what)
	}
	return got
}

// heirs are the kinds of session-level waiter, each on a key of its own.
func heirs() map[string]*succession {
	return map[string]*succession{
		"Do":      {style: viaDo, request: key(bystander)},
		"Lead":    {style: viaOneTerm, request: key(spare)},
		"Slot":    {style: viaDo, request: advisory.Slot("slot", 2)},
		"Session": {style: viaSession, request: key(spare + 1)},
	}
}

// estate is all that the heirs wait for, and the contested key.
var estate = advisory.All(key(contested), key(bystander), key(spare), key(spare+1), advisory.Name("slot#0", "slot#1"))

// queueHeirs gives each heir a process of its own at dsn. A Session ends with
// its connection, so that one connects directly.
func (s *site) queueHeirs(dsn string, opts ...advisory.Option) map[string]*succession {
	s.Helper()
	all := heirs()
	for _, heir := range all {
		route := dsn
		if heir.style.name == viaSession.name {
			route = s.dsn
		}
		heir.started = timed(s.startBehind(s.watchedClient(route, opts...), heir.style, heir.request))
	}
	return all
}

// wantGrace has every kind of heir wait behind a holder at dsn, whose session end then ends.
func (s *site) wantGrace(holderDSN, heirsDSN string, end func()) {
	s.Helper()
	c := s.watchedClient(holderDSN)
	h := s.take(c, viaDo, estate)
	waiting := s.queueHeirs(heirsDSN)
	waiting["a waiter in the holder's process"] = &succession{started: timed(s.startBehind(c, viaDo, key(contested)))}

	stopped, ended := stopping(h), time.Now()
	end()
	lastWork := receive(s, "the holder to stop", stopped, heartbeat)
	s.wantLoss(h, 0)
	s.Logf("the holder stopped after %v", lastWork.Sub(ended))
	earliest, what := ended.Add(defaultGrace), "the end of the grace"
	if lastWork.After(earliest) {
		earliest, what = lastWork, "the holder stopped"
	}
	for name, heir := range waiting {
		s.wantKept(s.wantAfter(name, heir.started, 2*defaultGrace, earliest, what).hold)
	}
}

func TestWaitersPauseAfterAHolderIsTerminated(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		s.wantGrace(s.dsn, s.dsn, func() { s.terminate(s.holderOf(contested)) })
	})
}

func TestWaitersPauseAfterAHoldersConnectionIsReset(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		s.wantGrace(proxy.DSN(), s.dsn, proxy.Reset)
	})
}

// The waiters' own sessions end too, and they must remember whom they were behind.
func TestWaitersPauseAfterAPoolersRestart(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		pooler := testenv.NewPgBouncer(s.T, s.dsn, testenv.TransactionMode)
		s.wantGrace(pooler.DSN, pooler.DSN, pooler.Restart)
	})
}

func init() {
	testenv.Role("testator", func(args []string) error {
		c, err := childClient(args)
		if err != nil {
			return err
		}
		return c.Do(context.Background(), estate, func(context.Context) error { return sayAndWait("holding") })
	})
}

// What a killed process has set in motion, such as a request or a command, may outlive it.
func TestWaitersPauseAfterAHoldersProcessIsKilled(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		child := s.startChild("testator", s.dsn, defaultLease)
		child.Expect("holding")
		waiting := s.queueHeirs(s.dsn)
		killed := time.Now()
		child.Kill()
		for name, heir := range waiting {
			s.wantKept(s.wantAfter(name, heir.started, defaultGrace, killed.Add(defaultGrace), "the end of the grace").hold)
		}
	})
}

func TestCleanHandOverDoesNotPause(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		endless := advisory.WithGrace(time.Hour) // so that no load can pass for a pause
		c := s.watchedClient(s.dsn, endless)
		for _, st := range []style{viaDo, viaSession, viaDoTx, viaDoConn} {
			h := s.take(c, st, estate)
			waiting := s.queueHeirs(s.dsn, endless)
			waiting["a waiter in the holder's process"] = &succession{started: timed(s.startBehind(c, viaDo, key(contested)))}
			s.wantKept(h)
			for name, heir := range waiting {
				s.wantKept(s.wantAfter(name+" after "+st.name, heir.started, heartbeat, time.Time{}, "").hold)
			}
		}
	})
}

func TestKeyStaysTakenThroughTheGraceAfterItsWaiterLeaves(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		s.take(s.client(s.dsn), viaDo, key(contested))
		dead := s.holderOf(contested)
		w := s.startBehind(s.watchedClient(s.dsn, advisory.WithGrace(time.Hour)), viaDo, key(contested).Within(2*time.Second))
		s.terminate(dead)
		s.wantError("the wait", s.refused(w, 2*time.Second), advisory.ErrBusy)
		s.wantError("a newcomer's try", viaDo.once(s.Context(), s.client(s.dsn), key(contested).Within(0)), advisory.ErrBusy)
	})
}
