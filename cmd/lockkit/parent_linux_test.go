package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestCommandDiesWithLockkitAndItsGuard(t *testing.T) {
	p := newScene(t).script(`trap "" TERM; echo $$ ready; exec sleep 60`)
	command := p.pids()[0]
	guard := guardOf(t, p.Process.Pid)
	if err := syscall.Kill(guard, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	awaitDeath(t, guard)
	p.signal(syscall.SIGKILL)
	awaitDeath(t, command)
}

func TestGuardEndsWithLockkit(t *testing.T) {
	p := newScene(t).script("echo ready; read line")
	p.pids()
	guard := guardOf(t, p.Process.Pid)
	p.send("\n")
	p.exits(0)
	if syscall.Kill(guard, 0) == nil {
		t.Error("the guard was left behind")
	}
}

func guardOf(t *testing.T, parent int) int {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		if status, _ := os.ReadFile(dir + "/status"); !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			continue
		}
		if name, _ := os.ReadFile(dir + "/cmdline"); string(name) == guardName+"\x00" {
			return must(strconv.Atoi(filepath.Base(dir)))
		}
	}
	t.Fatal("lockkit has no guard")
	return 0
}
