package main

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToParent has the kernel kill the command when lockkit dies, even together
// with its guard, and hand the command's orphans to lockkit.
func bindToParent(attr *syscall.SysProcAttr) {
	runtime.LockOSThread() // the signal follows the thread that forks
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // failing that, init reaps them
}
