//go:build unix

package pgtest_test

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	localImage = "lockkit-postgres:ci"
	// noPrograms, among a user's variables, hides the installed PostgreSQL.
	noPrograms = "PATH="
)

// The role "user" is somebody's test binary, with the given variables set. Its
// one test announces its DSN and then ends in the way that it is told.
func init() {
	testenv.Role("user", func(variables []string) error {
		for _, variable := range slices.Concat([]string{"CI=", "LOCKKIT_TEST_DSN=", "LOCKKIT_TEST_IMAGE="}, variables) {
			name, value, _ := strings.Cut(variable, "=")
			os.Setenv(name, value)
		}
		if slices.Contains(variables, noPrograms) {
			testserver.Postgres.InstallDirs = nil
			os.Unsetenv("LOCKKIT_TEST_BIN")
		}
		pgtest.SetDefaultImage(localImage)
		if err := syscall.Setpgid(0, 0); err != nil {
			return err
		}
		os.Args = []string{os.Args[0], "-test.v"}
		os.Stderr = os.Stdout
		testing.Main(nil, []testing.InternalTest{{Name: "TestUser", F: userTest}}, nil, nil)
		return nil
	})
}

func userTest(t *testing.T) {
	dsn := pgtest.DSN(t)
	if err := testenv.Open(t, "postgres", dsn).Ping(); err != nil {
		t.Fatal(err)
	}
	fmt.Println("dsn", dsn)
	if order, _ := bufio.NewReader(os.Stdin).ReadString('\n'); order == "panic\n" {
		go panic("as a timeout does: on another goroutine, so that no cleanup runs")
		select {}
	}
}

var endings = map[string]func(user *testenv.Child) error{
	"pass":       func(user *testenv.Child) error { user.CloseInput(); return nil },
	"panic":      func(user *testenv.Child) error { user.Send("panic"); return nil },
	"group kill": func(user *testenv.Child) error { return syscall.Kill(-user.PID(), syscall.SIGKILL) },
}

func eachEnding(t *testing.T, test func(t *testing.T, end func(*testenv.Child))) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(user *testenv.Child) {
				if err := end(user); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}

// startUser returns a user whose test is under way.
func startUser(t *testing.T, variables ...string) (user *testenv.Child, dsn string) {
	t.Helper()
	user = testenv.StartChild(t, "user", variables...)
	for line := range user.Lines() {
		if dsn, ok := strings.CutPrefix(line, "dsn "); ok {
			return user, dsn
		}
		t.Log(line)
	}
	t.Fatal("the user's test got no database")
	return nil, ""
}

// runUser returns all that a user prints.
func runUser(t *testing.T, variables ...string) string {
	t.Helper()
	user := testenv.StartChild(t, "user", variables...)
	user.CloseInput()
	return strings.Join(slices.Collect(user.Lines()), "\n")
}

func assertContains(t *testing.T, output string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}
}
