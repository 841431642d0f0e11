//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	guardName = "lockkit-guard"
	beat      = '.'
	dismissal = 'q'
)

// guard is a second process that kills the command's group when lockkit cannot:
// when lockkit has been killed, or is frozen while its lease runs out.
//
// It reads a line with the group and its patience, then beats, then a dismissal.
type guard struct {
	process   *exec.Cmd
	pipe      io.Writer
	lease     time.Duration
	dismissed sync.Once
}

func startGuard(lease time.Duration) (*guard, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", guardName, err)
	}
	// Its own session keeps it from signals meant for lockkit's group.
	process := &exec.Cmd{Path: self, Args: []string{guardName}, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	pipe, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", guardName, err)
	}
	return &guard{process: process, pipe: pipe, lease: lease}, nil
}

func (g *guard) watch(group int) {
	// When lockkit freezes, the server's lease may be a quarter gone.
	fmt.Fprintln(g.pipe, group, int64(g.lease/10*7))
	go func() {
		for range time.Tick(g.lease / 20) {
			if _, err := g.pipe.Write([]byte{beat}); err != nil {
				return
			}
		}
	}()
}

func (g *guard) dismiss() {
	g.dismissed.Do(func() {
		fmt.Fprintf(g.pipe, "%c\n", dismissal)
		_ = g.process.Wait() // job.reap may get there first
	})
}

// playGuard does not return if this process is a guard.
func playGuard() {
	if os.Args[0] != guardName {
		return
	}
	defer os.Exit(0)
	signal.Ignore(endSignals...) // a service manager signals every process at once
	var (
		in       = bufio.NewReader(os.Stdin)
		group    int
		patience time.Duration
	)
	if _, err := fmt.Fscanln(in, &group, &patience); err != nil || group <= 1 {
		return // no command was started
	}
	kill := sync.OnceFunc(func() { _ = syscall.Kill(-group, syscall.SIGKILL) })
	silence := time.AfterFunc(patience, func() {
		kill()
		warn("killed the command: lockkit has been frozen for %v and cannot keep its lock", patience)
	})
	for {
		switch message, err := in.ReadByte(); {
		case err != nil:
			kill()
			return
		case message == dismissal:
			return
		}
		silence.Reset(patience)
	}
}
