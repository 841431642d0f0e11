//go:build unix

package janitor

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const (
	ownGroup  = 0 // as a pid for kill(2)
	absenceFD = 3 // the first of exec.Cmd.ExtraFiles
	// stopGrace is below the five seconds for which go test waits at least.
	stopGrace = 3 * time.Second
)

// joinGroup puts cmd in a process group (0: a new one) and hands it a pipe.
func joinGroup(cmd *exec.Cmd, group int, pipe *os.File) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.ExtraFiles = append(cmd.ExtraFiles, pipe)
}

func ignoreSignals() {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGPIPE, syscall.SIGTTOU)
}

// stopGroup uses SIGQUIT because PostgreSQL then frees its shared memory.
func stopGroup() {
	_ = syscall.Kill(ownGroup, syscall.SIGQUIT)
	_ = syscall.Kill(ownGroup, syscall.SIGCONT)
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(absenceFD, "absence"))
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(stopGrace):
	}
}

func exitWithGroup() {
	_ = syscall.Kill(ownGroup, syscall.SIGKILL)
	os.Exit(1)
}
