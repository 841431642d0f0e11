//go:build unix

package main

import (
	"fmt"
	"syscall"
	"testing"
)

func TestSignalsReachTheCommand(t *testing.T) {
	s := newScene(t)
	names := map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "ALRM": syscall.SIGALRM, "WINCH": syscall.SIGWINCH,
	}
	for name, signal := range names {
		p := s.script(fmt.Sprintf(`ulimit -c 0; trap 'echo caught; read line; exit 7' %s; echo ready; while :; do sleep 0.05; done`, name))
		p.stdout.await(t, "ready")
		p.signal(signal)
		p.stdout.await(t, "caught")
		s.wantLocks(1) // for as long as the command tidies up
		p.send("\n")
		p.exits(7)
	}
}

func TestLockOutlastsTheChildrenOfAKilledShell(t *testing.T) {
	s := newScene(t)
	p := s.script(`sh -c 'trap "" TERM; echo $PPID ready; read line; echo finished'; echo unreachable`)
	shell := p.pids()[0]
	p.signal(syscall.SIGTERM)
	awaitDeath(t, shell)
	s.script("true", "--wait", "200ms").exits(75)
	p.send("\n")
	p.exits(143).printed(fmt.Sprintln(shell, "ready\nfinished"))
}

func TestStoppedCommandCanBeTerminated(t *testing.T) {
	p := newScene(t).script("echo $$ ready; exec sleep 30")
	if err := syscall.Kill(p.pids()[0], syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	p.signal(syscall.SIGTERM)
	p.exits(143)
}

func TestSignalEndsTheWait(t *testing.T) {
	s := newScene(t)
	s.holdJob("other")
	for _, signal := range endSignals {
		p := s.script("echo ran")
		p.stderr.await(t, "waiting")
		s.awaitLocks(2)
		p.signal(signal.(syscall.Signal))
		p.exits(128 + int(signal.(syscall.Signal))).printed("")
		s.awaitLocks(1)
	}
}

func TestIgnoredHangupStaysIgnored(t *testing.T) {
	s := newScene(t)
	prepare(t, s.env(), "sh", "-c", `trap "" HUP; exec lockkit run job -- sh -c 'kill -HUP $PPID $$; echo survived'`).
		start().exits(0).printed("survived\n")
}
