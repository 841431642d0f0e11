//go:build unix

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

// stubborn is a shell and its child, both of which survive TERM.
const stubborn = `trap 'echo parent got TERM' TERM
sh -c 'trap "echo child got TERM" TERM; echo $PPID $$ ready; while :; do sleep 1 & wait; done' &
while :; do wait; done`

func (s *scene) terminateHolder() {
	must(s.db.Exec("SELECT pg_terminate_backend($1, 10000)", s.locks()[0].PID))
}

// succeed takes the lock as soon as the server frees it, and fails if any of pids is then alive.
func (s *scene) succeed(pids []int) {
	s.t.Helper()
	s.holdJob("successor")
	if slices.ContainsFunc(pids, alive) {
		s.t.Error("the command was still running when its lock passed on")
	}
}

func TestLossStopsTheGroupWithTermThenKill(t *testing.T) {
	s := newScene(t)
	p := s.script(stubborn)
	pids := p.pids()
	s.terminateHolder()
	p.exits(74, `lost lock "job"`)
	p.stdout.await(t, "parent got TERM")
	p.stdout.await(t, "child got TERM")
	if slices.ContainsFunc(pids, alive) {
		t.Error("the command outlived lockkit")
	}
}

// succeedWaiting has a second lockkit wait behind a stubborn command, whose session it then ends.
func (s *scene) succeedWaiting(endSession func(pid int), flags ...string) {
	s.t.Helper()
	first := s.script(stubborn, flags...)
	pids := first.pids()
	second := s.script(fmt.Sprintf("for pid in %d %d; do kill -0 $pid && echo overlap; done; echo ran", pids[0], pids[1]), flags...)
	var rows []row
	testenv.Eventually(s.t, "the successor to wait", func() bool {
		rows = s.rows("job")
		return len(rows) == 2
	})
	endSession(rows[0].PID)
	second.exits(0).printed("ran\n")
	first.exits(74, "lost").stdout.await(s.t, "child got TERM")
}

func TestCommandIsGoneBeforeItsSuccessorStarts(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"by default": nil, "long lease": {"--lease", "5m"}, "long grace": {"--lease", "5m", "--grace", "3s"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.succeedWaiting(func(int) { s.terminateHolder() }, flags...)
		})
	}
}

func TestKillDelay(t *testing.T) {
	for flags, want := range map[string]time.Duration{
		"": 500 * time.Millisecond, "--lease 2s": 200 * time.Millisecond, "--grace 0": 0,
		"--grace 1m": 1500 * time.Millisecond, "--lease 1m --grace 10s": 6 * time.Second,
	} {
		if got := must(parseOrder(strings.Fields(flags + " job -- true"))).killDelay(); got != want {
			t.Errorf("%q: KILL comes %v after TERM, want %v", flags, got, want)
		}
	}
}

func TestLossIsReportedWhateverTheCommandReturns(t *testing.T) {
	s := newScene(t)
	obliging := s.script(`trap 'exit 0' TERM; echo ready; sleep 30 & wait`)
	obliging.pids()
	s.terminateHolder()
	obliging.exits(74, "lost")

	quick := s.script(`echo ready; read line`) // ends before a heartbeat can notice
	quick.pids()
	s.terminateHolder()
	_, _ = quick.input.Write([]byte("\n"))
	quick.exits(74, "lost")
}

func TestSilentNetworkStopsTheGroupBeforeTheLockIsFree(t *testing.T) {
	s := newScene(t)
	proxy := testenv.StartProxy(t, s.dsn)
	p := s.script(stubborn, "--lease", "4s", "--dsn", proxy.DSN())
	pids := p.pids()
	proxy.Silence()
	s.succeed(pids)
	p.exits(74, "no answer from the database")
	p.stdout.await(t, "child got TERM")
}

func TestGroupDiesWithLockkit(t *testing.T) {
	s := newScene(t)
	p := s.script(stubborn)
	pids := p.pids()
	if err := syscall.Kill(-p.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	awaitDeath(t, pids...)
	s.awaitLocks(0)
}

func TestFrozenLockkitLosesItsCommandBeforeItsLock(t *testing.T) {
	s := newScene(t)
	p := s.script(stubborn, "--lease", "3s")
	pids := p.pids()
	p.signal(syscall.SIGSTOP)
	s.succeed(pids)
	p.signal(syscall.SIGCONT)
	p.exits(74, "frozen", "lost")
}
