//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/lockkit/lockkit/test/testenv"
)

// program is the built lockkit.
var program string

func TestMain(m *testing.M) {
	// Under nohup or "&" children would inherit these as ignored, but not once they are caught.
	for _, s := range endSignals {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir, err := os.MkdirTemp("", "lockkit-cmd")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "lockkit")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-w", "-o", program).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// closedPort returns a loopback port that refuses connections. It is the
// local end of a connection, so nothing else can come to listen on it.
func closedPort(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	conn := must(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() {
		conn.Close()
		listener.Close()
	})
	return strconv.Itoa(conn.LocalAddr().(*net.TCPAddr).Port)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// transcript collects a stream while it is being written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) await(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "the output "+strconv.Quote(text), func() bool { return strings.Contains(s.String(), text) })
}

// process is a run of lockkit, or of a shell that has it on its PATH.
type process struct {
	*exec.Cmd
	t              *testing.T
	input          io.WriteCloser
	stdout, stderr transcript
}

// prepare gives the process only env for settings, over a default address that
// is closed, and a session of its own, away from the terminal that runs the tests.
func prepare(t *testing.T, env []string, name string, args ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Timeout)
	p := &process{Cmd: exec.CommandContext(ctx, name, args...), t: t}
	p.Dir = t.TempDir()
	p.Env = append([]string{
		"PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH"), "HOME=" + p.Dir,
		"GORACE=atexit_sleep_ms=0 halt_on_error=1", "PGHOST=127.0.0.1", "PGPORT=" + closedPort(t),
	}, env...)
	p.Stdout, p.Stderr, p.WaitDelay = &p.stdout, &p.stderr, testenv.Timeout/10
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
		if t.Failed() {
			t.Logf("%q\nstdout: %q\nstderr: %q", args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	if p.Stdin == nil {
		p.input = must(p.StdinPipe())
	}
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	return p
}

func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	return prepare(t, env, program, args...).start()
}

func (p *process) send(text string) { must(io.WriteString(p.input, text)) }

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

// exits waits for the given status, and for standard error to have each of mentions.
func (p *process) exits(status int, mentions ...string) *process {
	p.t.Helper()
	_ = p.Wait()
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v, want exit status %d", p.ProcessState, status)
	}
	for _, text := range mentions {
		if !strings.Contains(p.stderr.String(), text) {
			p.t.Errorf("standard error does not mention %q", text)
		}
	}
	return p
}

func (p *process) printed(want string) {
	p.t.Helper()
	if got := p.stdout.String(); got != want {
		p.t.Errorf("standard output = %q, want %q", got, want)
	}
}

// pids returns the numbers that the command printed before the word "ready".
func (p *process) pids() []int {
	p.t.Helper()
	p.stdout.await(p.t, "ready")
	line, _, _ := strings.Cut(p.stdout.String(), "ready")
	var pids []int
	for field := range strings.FieldsSeq(line) {
		pids = append(pids, must(strconv.Atoi(field)))
	}
	return pids
}

// alive counts a zombie as dead where /proc can tell.
func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return !bytes.Contains(stat, []byte(") Z ")) && syscall.Kill(pid, 0) == nil
}

// hasChildren is false where /proc cannot tell.
func hasChildren(pid int) bool {
	return slices.ContainsFunc(must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))), func(file string) bool {
		children, _ := os.ReadFile(file) // the thread may have ended
		return len(children) > 0
	})
}

func awaitDeath(t *testing.T, pids ...int) {
	t.Helper()
	testenv.Eventually(t, "the command's processes to end", func() bool { return !slices.ContainsFunc(pids, alive) })
}
