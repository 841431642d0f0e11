//go:build !unix

package main

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// job is the command alone: there are no process groups here.
type job struct{ command *exec.Cmd }

func newJob(command *exec.Cmd, _ time.Duration) (*job, error) { return &job{command}, nil }

func (j *job) start(chan<- os.Signal) (<-chan ending, error) {
	if err := j.command.Start(); err != nil {
		return nil, err
	}
	ended := make(chan ending, 1)
	go func() {
		_ = j.command.Wait() // the exit code says it all
		ended <- ending{code: j.command.ProcessState.ExitCode()}
	}()
	return ended, nil
}

// signal has nothing to pass on: the console tells each of its processes.
func (j *job) signal(syscall.Signal) {}

func (j *job) stop(context.Context, time.Duration) { _ = j.command.Process.Kill() }

func (j *job) close() {}

func playGuard() {}

func (e ending) exit() { os.Exit(e.status()) }
