//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

func TestStreamsPassThroughUnderTheLock(t *testing.T) {
	s := newScene(t)
	p := s.script(`echo ready; cat; echo aside >&2`)
	p.stdout.await(t, "ready")
	if locks := s.locks(); len(locks) != 1 || locks[0].Key.String() != jobKey || locks[0].Mode != testenv.Exclusive {
		t.Errorf("pg_locks has %v, want %s held exclusively", locks, jobKey)
	}
	p.send("a\x00\xff\n")
	p.input.Close()
	p.exits(0).printed("ready\na\x00\xff\n")
	if got := p.stderr.String(); got != "aside\n" {
		t.Errorf("standard error = %q, want the command's alone", got)
	}
	s.wantLocks(0)
}

func (s *scene) checkTokens() {
	s.t.Helper()
	token := func(flag string) string {
		env := append(s.env(), "LOCKKIT_TOKEN=1")
		return start(s.t, env, "run", flag, "job", "--", "sh", "-c", "printf %s ${LOCKKIT_TOKEN-unset}").exits(0).stdout.String()
	}
	last := int64(1)
	for range 2 {
		next := must(strconv.ParseInt(token("--quiet"), 10, 64))
		if next <= last {
			s.t.Errorf("token %d follows %d", next, last)
		}
		last = next
	}
	if got := token("--shared"); got != "unset" {
		s.t.Errorf("under a shared lock the token is %q", got)
	}
}

func TestTokensRiseAndAreNotInherited(t *testing.T) { newScene(t).checkTokens() }

func TestArgumentsStayText(t *testing.T) {
	s := newScene(t)
	s.start("run", `'; $(x) --`, "--", "printf", "[%s]", "$HOME", "a b", "--", "--try", "-5", "").exits(0).printed("[$HOME][a b][--][--try][-5][]")
	s.start("run", "--", "--odd", "--", "echo", "ran").exits(0).printed("ran\n")
}

func TestExitStatusIsTheCommands(t *testing.T) {
	s := newScene(t)
	for code, status := range map[string]int{"exit 3": 3, "exit 255": 255, "kill -TERM $$": 143, "kill -KILL $$": 137, "kill -INT $$": 130} {
		if p := s.script(code).exits(status); p.stderr.String() != "" {
			t.Errorf("%s: lockkit said %q", code, &p.stderr)
		}
		s.wantLocks(0)
	}
}

func TestCommandThatCannotRun(t *testing.T) {
	s := newScene(t)
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"plain": 0o600, "garbled": 0o700} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("\x00"), mode); err != nil {
			t.Fatal(err)
		}
	}
	s.start("run", "job", "--", dir+"/garbled").exits(126, "garbled", "exec format error")
	s.wantLocks(0)

	s.holdJob("other") // these are reported without waiting
	s.start("run", "job", "--", "no-such-command").exits(127, `"no-such-command"`, "not found")
	s.start("run", "job", "--", dir+"/absent").exits(127, "no such file")
	s.start("run", "job", "--", dir+"/plain").exits(126, "permission denied")
}

func TestBusy(t *testing.T) {
	s := newScene(t)
	pid, _ := s.holdJob("billing")
	want := fmt.Sprintf(`lock "job" (key %s) is busy, held by "billing" (server pid %d, exclusive)`, jobKey, pid)
	s.script("echo ran", "--try").exits(75, want).printed("")
	s.script("echo ran", "--wait", "0").exits(75, want).printed("")
	s.script("echo ran", "--try", "--shared").exits(75, want).printed("")
	began := time.Now()
	s.script("echo ran", "--wait", "300ms").exits(75, want).printed("")
	if waited := time.Since(began); waited < 300*time.Millisecond {
		t.Errorf("gave up after %v", waited)
	}
	s.awaitLocks(1)
}

func TestNameThatIsAURLIsShownWhole(t *testing.T) {
	const name = "s3://bucket:9000/report"
	newScene(t).start("run", name, "--", "lockkit", "run", "--try", name, "--", "true").exits(75, `lock "`+name+`" (key `, "is busy, held by")
}

func TestWaitsAndSaysForWhom(t *testing.T) {
	s := newScene(t)
	first := s.script("echo ready; read line")
	first.stdout.await(t, "ready")
	second := s.script("echo ran")
	second.stderr.await(t, fmt.Sprintf(`waiting for lock "job" (key %s), held by "lockkit %d@`, jobKey, first.Process.Pid))
	s.awaitLocks(2)
	second.printed("")
	first.send("\n")
	first.exits(0)
	second.exits(0).printed("ran\n")
	if lines := strings.Count(second.stderr.String(), "\n"); lines != 1 {
		t.Errorf("the waiter wrote %d lines, want 1", lines)
	}
}

func TestSharedLocksShare(t *testing.T) {
	s := newScene(t)
	for range maxHoldersShown + 1 {
		s.hold("reader", "pg_advisory_lock_shared("+jobKey+")")
	}
	s.script("echo ran", "--shared", "--try").exits(0).printed("ran\n")
	s.script("echo ran", "--try").exits(75, "shared), and 1 more")
}

func TestCommandsNeverOverlap(t *testing.T) {
	s := newScene(t)
	counter := filepath.Join(t.TempDir(), "counter")
	var all []*process
	for range 6 {
		all = append(all, s.script(fmt.Sprintf(`n=$(cat %[1]q); sleep 0.05; echo "${n}x" >%[1]q`, counter)))
	}
	for _, p := range all {
		p.exits(0)
	}
	if got := string(must(os.ReadFile(counter))); got != "xxxxxx\n" {
		t.Errorf("six increments left %q", got)
	}
}

func TestCommandOutlivesItsLease(t *testing.T) {
	newScene(t).script("sleep 2.5; echo done", "--lease", "2s").exits(0).printed("done\n")
}

func TestRunsThroughPgBouncer(t *testing.T) {
	s := newScene(t)
	s.dsn = testenv.StartPgBouncer(t, s.dsn, testenv.TransactionMode)
	s.script("lockkit run --try job -- true").exits(75, "is busy, held by")
	s.wantLocks(0)
}

func TestBackgroundProcessOfACleanExitIsLeftAlone(t *testing.T) {
	s := newScene(t)
	daemon := s.script("sleep 30 >/dev/null 2>&1 & echo $! ready").exits(0).pids()[0]
	s.wantLocks(0)
	if !alive(daemon) {
		t.Fatal("the background process was stopped")
	}
	_ = syscall.Kill(daemon, syscall.SIGKILL)
}
