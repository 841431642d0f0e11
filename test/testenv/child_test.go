//go:build unix

package testenv_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/lockkit/lockkit/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.Role("echo", func(args []string) error {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			if input.Text() == "fail" {
				return errors.New("failing as asked")
			}
			fmt.Println(args, input.Text())
		}
		return nil
	})
	goleak.VerifyTestMain(m)
}

func TestChildOutputSurvivesItsExit(t *testing.T) {
	t.Parallel()
	child := testenv.StartChild(t, "echo", "a b", "c")
	child.Send("one")
	child.Expect("[a b c] one")
	child.Send("two")
	child.CloseInput()
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}
	if got, want := slices.Collect(child.Lines()), []string{"[a b c] two"}; !slices.Equal(got, want) {
		t.Errorf("remaining lines = %q, want %q", got, want)
	}
}

func TestChildEndings(t *testing.T) {
	t.Parallel()
	for want, end := range map[string]func(*testenv.Child){
		"exit status 1":      func(c *testenv.Child) { c.Send("fail") },
		"signal: terminated": func(c *testenv.Child) { c.Signal(syscall.SIGTERM) },
		"signal: killed":     func(c *testenv.Child) { c.Signal(syscall.SIGSTOP); c.Kill() },
	} {
		child := testenv.StartChild(t, "echo")
		end(child)
		if exit, ok := errors.AsType[*exec.ExitError](child.Wait()); !ok || exit.Error() != want {
			t.Errorf("Wait = %v, want %s", child.Wait(), want)
		}
	}
}
