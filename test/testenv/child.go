package testenv

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/internal/testserver"
)

const (
	roleVariable = "LOCKKIT_TEST_ROLE"
	// Arguments travel in the environment, where other users cannot read a DSN.
	argsVariable = "LOCKKIT_TEST_ROLE_ARGS"
)

// Role defines what a child started by [StartChild] does. Call it from an init
// function or TestMain: in a child of that name it runs play and exits, with
// status 1 on an error. play talks to the test on os.Stdin and os.Stdout.
func Role(name string, play func(args []string) error) {
	if os.Getenv(roleVariable) != name {
		return
	}
	var args []string
	err := json.Unmarshal([]byte(os.Getenv(argsVariable)), &args)
	if err == nil {
		err = play(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child is another process of the test binary. Its standard error goes to the test's log.
type Child struct {
	tb     testing.TB
	role   string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *os.File
	lines  *bufio.Reader

	exited chan struct{}
	err    error // set before exited is closed
}

// StartChild starts a process that plays a [Role]. It is killed when the test ends.
func StartChild(tb testing.TB, role string, args ...string) *Child {
	tb.Helper()
	self, err := os.Executable()
	must(tb, "find the test binary", err)
	encoded, err := json.Marshal(args)
	must(tb, "encode a child's arguments", err)

	cmd := exec.Command(self, "-test.run=^$")
	cmd.Env = append(os.Environ(), roleVariable+"="+role, argsVariable+"="+string(encoded),
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.Stderr = tb.Output()
	cmd.WaitDelay = time.Second // a grandchild may keep stderr open
	must(tb, "adopt a child", testserver.Adopt(cmd))
	stdin, err := cmd.StdinPipe()
	must(tb, "make a pipe", err)
	// Not StdoutPipe, which Wait would close with lines unread.
	stdout, childStdout, err := os.Pipe()
	must(tb, "make a pipe", err)
	defer childStdout.Close()
	tb.Cleanup(func() { stdout.Close() })
	cmd.Stdout = childStdout
	must(tb, "start a child", cmd.Start())

	c := &Child{
		tb: tb, role: role, cmd: cmd, stdin: stdin, stdout: stdout,
		lines: bufio.NewReader(stdout), exited: make(chan struct{}),
	}
	go func() {
		c.err = cmd.Wait()
		close(c.exited)
	}()
	tb.Cleanup(c.Kill)
	return c
}

// PID returns the child's process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Send writes a line to the child's standard input.
func (c *Child) Send(line string) {
	c.tb.Helper()
	_, err := io.WriteString(c.stdin, line+"\n")
	must(c.tb, "write to child "+c.role, err)
}

// CloseInput ends the child's standard input.
func (c *Child) CloseInput() { c.stdin.Close() }

// ReadLine returns the child's next line, and fails the test if none comes within [Timeout].
func (c *Child) ReadLine() string {
	c.tb.Helper()
	line, err := c.readLine(time.Now().Add(Timeout))
	must(c.tb, "read from child "+c.role, err)
	return line
}

// Expect fails the test unless the child's next line is want.
func (c *Child) Expect(want string) {
	c.tb.Helper()
	if got := c.ReadLine(); got != want {
		c.tb.Fatalf("child %s said %q, want %q", c.role, got, want)
	}
}

// Lines yields the child's complete lines until its output ends. It has no
// timeout and never fails the test, so another goroutine may range over it.
func (c *Child) Lines() iter.Seq[string] {
	return func(yield func(string) bool) {
		for {
			if line, err := c.readLine(time.Time{}); err != nil || !yield(line) {
				return
			}
		}
	}
}

func (c *Child) readLine(deadline time.Time) (string, error) {
	if err := c.stdout.SetReadDeadline(deadline); err != nil {
		return "", err
	}
	line, err := c.lines.ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

// Signal sends the child a signal.
func (c *Child) Signal(signal os.Signal) {
	c.tb.Helper()
	must(c.tb, "signal child "+c.role, c.cmd.Process.Signal(signal))
}

// Kill sends SIGKILL, unless the child has exited, and waits until it is gone.
func (c *Child) Kill() {
	c.tb.Helper()
	if err := c.cmd.Process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		must(c.tb, "kill child "+c.role, err)
	}
	<-c.exited
}

// Wait returns nil if the child exits with status 0, or else an *exec.ExitError.
// It fails the test if the child is still running after [Timeout].
func (c *Child) Wait() error {
	c.tb.Helper()
	select {
	case <-c.exited:
	case <-time.After(Timeout):
		c.tb.Fatalf("child %s is still running after %v", c.role, Timeout)
	}
	return c.err
}
