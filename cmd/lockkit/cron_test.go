//go:build unix

package main

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

// holding returns a lockkit whose command has exited with status 3, and which has an hour's hold to go.
func (s *scene) holding() *process {
	s.t.Helper()
	p := s.script("echo $$ ready; exit 3", "--hold-at-least", "1h")
	awaitDeath(s.t, p.pids()...)
	// Until lockkit has dismissed its guard, it may take a signal to be the command's.
	testenv.Eventually(s.t, "the hold to begin", func() bool { return !hasChildren(p.Process.Pid) })
	return p
}

func (p *process) saidNothing() *process {
	p.t.Helper()
	if got := p.stderr.String(); got != "" {
		p.t.Errorf("standard error = %q, want nothing", got)
	}
	return p
}

func TestShortJobRunsOnOneHostOfThree(t *testing.T) {
	s := newScene(t)
	s.holding()
	for range 2 {
		s.script("echo ran", "--try", "--hold-at-least", "1h", "--quiet", "--busy-exit", "0").exits(0).saidNothing().printed("")
	}
}

func TestHoldOutlastsTheLeaseAndCountsFromTheGrant(t *testing.T) {
	const hold = 3 * time.Second
	s := newScene(t)
	_, release := s.holdJob("other")
	p := s.script("exit 3", "--hold-at-least", hold.String(), "--lease", "2s", "--quiet")
	s.awaitLocks(2)
	s.script("true", "--wait", "300ms").exits(75) // time that must not count
	released := time.Now()
	release()
	testenv.Eventually(t, "the lock to pass on", func() bool { locks := s.locks(); return len(locks) == 1 && locks[0].Granted })
	s.holdJob("successor")
	if held := time.Since(released); held < hold {
		t.Errorf("the lock passed on after %v, want at least %v", held, hold)
	}
	p.exits(3).saidNothing()
}

func TestHoldDoesNotLimitTheCommand(t *testing.T) {
	s := newScene(t)
	s.script("sleep 0.2; lockkit run --try job -- true", "--hold-at-least", "1ms").exits(75, "is busy")
	s.wantLocks(0)
}

func TestSignalEndsTheHold(t *testing.T) {
	s := newScene(t)
	for signal, status := range map[syscall.Signal]int{syscall.SIGHUP: 3, syscall.SIGQUIT: 3, syscall.SIGTERM: 3, syscall.SIGINT: 130} {
		p := s.holding()
		p.signal(signal)
		p.exits(status, "of --hold-at-least left")
		s.wantLocks(0)
	}
}

func TestOtherSignalsLeaveTheHoldAlone(t *testing.T) {
	s := newScene(t)
	p := s.holding()
	for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP} {
		p.signal(signal)
	}
	s.script("true", "--wait", "200ms").exits(75)
	p.signal(syscall.SIGTERM)
	p.exits(3)
}

func TestNoHoldAfterARequestToEnd(t *testing.T) {
	s := newScene(t)
	for trap, status := range map[string]int{"-": 143, "'exit 7'": 7} {
		p := s.script(fmt.Sprintf("trap %s TERM; echo ready; while :; do sleep 0.05; done", trap), "--hold-at-least", "1h")
		p.pids()
		p.signal(syscall.SIGTERM)
		p.exits(status, "of --hold-at-least left")
	}
}

func TestCommandThatCrashesIsStillHeldFor(t *testing.T) {
	s := newScene(t)
	awaitDeath(t, s.script("echo $$ ready; kill -KILL $$", "--hold-at-least", "1h").pids()...)
	s.script("true", "--wait", "200ms").exits(75)
}

func TestLossDuringTheHoldIsReported(t *testing.T) {
	s := newScene(t)
	p := s.holding()
	s.terminateHolder()
	p.exits(74, `lost lock "job"`)
}

func TestBusyExit(t *testing.T) {
	s := newScene(t)
	s.script("exit 75", "--try", "--busy-exit", "0").exits(75)
	s.holdJob("other")
	s.script("echo ran", "--try", "--busy-exit", "0").exits(0, "is busy").printed("")
	s.script("echo ran", "--wait", "50ms", "--busy-exit", "255").exits(255, "is busy").printed("")
	s.script("echo ran", "--wait", "200ms", "--quiet").exits(75).saidNothing().printed("")
}

func TestQuietAndBusyExitHideNoFailure(t *testing.T) {
	t.Parallel()
	start(t, nil, "run", "--try", "--quiet", "--busy-exit", "0", "job", "--", "true").exits(69, "connection refused")
}
