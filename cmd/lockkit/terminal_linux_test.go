package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// onTerminal runs a bash script on a new terminal, which is its input and its stdout.
func (s *scene) onTerminal(script string) *process {
	master := must(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))
	s.t.Cleanup(func() { master.Close() })
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		s.t.Fatal(err)
	}
	number := must(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN))
	slave := must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
	defer slave.Close()

	p := prepare(s.t, s.env(), "bash", "-c", script)
	p.Stdin, p.Stdout, p.Stderr, p.input = slave, slave, slave, master
	p.SysProcAttr.Setctty = true
	go io.Copy(&p.stdout, master) //nolint:errcheck // It ends with an error when the terminal closes.
	return p.start()
}

const asks = `sh -c 'echo ready; read line; echo "command read $line"'`

func TestCommandReadsTheTerminalAndGivesItBack(t *testing.T) {
	for name, line := range map[string]string{
		"alone":            `lockkit run job -- ` + asks,
		"in a pipeline":    `lockkit run job -- ` + asks + ` | cat`,
		"through /dev/tty": `lockkit run job -- sh -c 'echo ready; read line </dev/tty; echo "command read $line"' </dev/null`,
		"nested":           `lockkit run outer -- lockkit run job -- ` + asks,
		"with job control": `set -m; lockkit run job -- ` + asks,
	} {
		t.Run(name, func(t *testing.T) {
			p := newScene(t).onTerminal(line + `; read line; echo "script read $line"`)
			p.stdout.await(t, "ready")
			p.send("one\ntwo\n")
			p.stdout.await(t, "command read one")
			p.stdout.await(t, "script read two")
			p.exits(0)
		})
	}
}

func TestTerminalComesBackFromACommandThatCannotStart(t *testing.T) {
	p := newScene(t).onTerminal(`printf '\0' >bad; chmod +x bad; lockkit run job -- ./bad; status=$?; read line; echo "$status $line"`)
	p.send("one\n")
	p.stdout.await(t, "126 one")
}

func TestPagerKeepsTheTerminal(t *testing.T) {
	p := newScene(t).onTerminal(`lockkit run job -- yes | { read first; read line </dev/tty; echo "pager read $line"; }`)
	p.send("one\n")
	p.stdout.await(t, "pager read one")
	p.exits(0)
}

func TestBackgroundCommandGetsTheTerminalAfterFg(t *testing.T) {
	p := newScene(t).onTerminal(`set -m; lockkit run job -- ` + asks + ` & read line; fg`)
	p.stdout.await(t, "stopped until it can use the terminal")
	p.send("\none\n")
	p.stdout.await(t, "command read one")
	p.exits(0)
}

func TestCtrlCStopsTheCommandAndTheScript(t *testing.T) {
	const sleeps = `lockkit run job -- sh -c 'echo ready; exec sleep 30'`
	for name, line := range map[string]string{
		"in the foreground": sleeps,
		"redirected":        sleeps + " </dev/null",
		"with a hold to go": strings.Replace(sleeps, "run", "run --hold-at-least 1h", 1),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := s.onTerminal(line + "; echo went on")
			p.stdout.await(t, "ready")
			p.send(ctrlC)
			p.diesOfInterrupt()
			s.wantLocks(0)
		})
	}
}

func TestCtrlCEndsTheWaitAndTheScript(t *testing.T) {
	s := newScene(t)
	s.holdJob("other")
	p := s.onTerminal("lockkit run job -- true; echo went on")
	p.stdout.await(t, "waiting")
	p.send(ctrlC)
	p.diesOfInterrupt()
}

func (p *process) diesOfInterrupt() {
	p.t.Helper()
	_ = p.Wait()
	if p.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGINT {
		p.t.Errorf("the script ended with %v, want an interrupt", p.ProcessState)
	}
}

func TestCommandMayHandleCtrlC(t *testing.T) {
	s := newScene(t)
	p := s.onTerminal(`lockkit run job -- sh -c 'trap "echo caught" INT; echo ready; until [ -e done ]; do sleep 0.05; done'; echo "status $?"`)
	p.stdout.await(t, "ready")
	p.send(ctrlC)
	p.stdout.await(t, "caught")
	s.wantLocks(1)
	must(os.Create(p.Dir + "/done")).Close()
	p.stdout.await(t, "status 0")
	if n := strings.Count(p.stdout.String(), "caught"); n != 1 {
		t.Errorf("one Ctrl-C arrived %d times", n)
	}
}

func TestCtrlZDoesNotSuspend(t *testing.T) {
	const waits = `set -m; mkfifo go; lockkit run job -- sh -c 'echo ready; read line <go; echo finished'`
	for name, line := range map[string]string{"in the foreground": waits, "redirected": waits + " </dev/null"} {
		t.Run(name, func(t *testing.T) {
			p := newScene(t).onTerminal(line + `; echo "status $?"`)
			p.stdout.await(t, "ready")
			p.send(ctrlZ)
			p.stdout.await(t, "cannot suspend")
			fifo := must(os.OpenFile(p.Dir+"/go", os.O_RDWR, 0))
			defer fifo.Close()
			must(fifo.WriteString("\n"))
			p.stdout.await(t, "finished\r\nstatus 0")
		})
	}
}
