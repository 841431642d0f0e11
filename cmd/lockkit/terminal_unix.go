//go:build unix

package main

import (
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// foregroundPoll paces the wait for "fg", of which a running job gets no signal.
const foregroundPoll = 100 * time.Millisecond

// terminal is the controlling terminal, or nil. The command has a process
// group of its own, and only the group in the foreground may read a terminal.
type terminal struct {
	fd   int
	lent atomic.Bool
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return &terminal{fd: fd}
}

// foreground is zero unless fd is the controlling terminal.
func foreground(fd int) int {
	group, _ := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return group
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // cannot fail for the caller
	return group
}

func (t *terminal) belongsTo(group int) bool { return t != nil && foreground(t.fd) == group }

// lendAtStart puts a plainly interactive command in the foreground. In a
// pipeline the terminal stays with the others, such as a pager, until the command asks.
func (t *terminal) lendAtStart(attr *syscall.SysProcAttr) {
	if own := ownGroup(); t.belongsTo(own) && foreground(syscall.Stdin) == own && foreground(syscall.Stdout) == own {
		attr.Foreground, attr.Ctty = true, t.fd
		t.lent.Store(true)
	}
}

// lend puts group in the foreground, once that is lockkit's to give.
func (t *terminal) lend(group int) bool {
	if t == nil {
		return false
	}
	if !t.belongsTo(ownGroup()) {
		warn("the command is stopped until it can use the terminal")
	}
	for !t.belongsTo(ownGroup()) {
		time.Sleep(foregroundPoll)
	}
	t.lent.Store(true)
	return unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
}

// reclaim takes the terminal back from group, but not from a shell that has taken it since.
func (t *terminal) reclaim(group int) {
	if t == nil || !t.lent.Swap(false) {
		return
	}
	if now := foreground(t.fd); now == group || !groupExists(now) {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, ownGroup()) // it may have hung up
	}
}

// exit ends lockkit. A script goes on after Ctrl-C unless it got the interrupt
// itself and its child died of it, so on a terminal lockkit sees to both.
func (e ending) exit() {
	if e.signal == syscall.SIGINT && openTerminal().belongsTo(ownGroup()) {
		whom := os.Getpid()
		if e.byKeyboard {
			whom = -ownGroup()
		}
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(whom, syscall.SIGINT)
		time.Sleep(time.Second) // another thread may take the signal
	}
	os.Exit(e.status())
}
