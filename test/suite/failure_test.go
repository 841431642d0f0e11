package suite_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	childVariable = "SUITETEST_CHILD"
	survived      = "the doomed test has returned"
)

// failureOf runs the calling test again in a child process, where it plays
// doomed, and returns the output. Of doomed's subtests it runs only the one
// named, if any.
func failureOf(t *testing.T, only string, doomed func(*testing.T)) string {
	if os.Getenv(childVariable) != "" {
		doomed(t)
		t.Skip(survived)
	}
	levels := strings.Split(strings.TrimSuffix(t.Name()+"/"+only, "/"), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], "-test.v", "-test.run="+strings.Join(levels, "/"))
	child.Env = append(os.Environ(), childVariable+"=1")
	output, err := child.CombinedOutput()
	if err == nil && strings.Contains(string(output), "--- SKIP") && !strings.Contains(string(output), survived) {
		t.Skipf("%s", output) // a program is not installed
	}
	var exit *exec.ExitError
	if !errors.As(err, &exit) || exit.ExitCode() != 1 { // a panic gives 2
		t.Fatalf("the child ended with %v, want a failed test:\n%s", err, output)
	}
	return string(output)
}

func expectReport(t *testing.T, output, rule, got string) {
	t.Helper()
	report := regexp.MustCompile(`rule: .*` + regexp.QuoteMeta(rule) + `.*\n\s*expected: .+\n\s*got: .*` + regexp.QuoteMeta(got))
	if !report.MatchString(output) {
		t.Errorf("want a report with %q in its rule and %q in what it got:\n%s", rule, got, output)
	}
}

func TestSuiteFailsWrongBackends(t *testing.T) {
	t.Parallel()
	for _, f := range flaws {
		t.Run(f.name, func(t *testing.T) {
			output := failureOf(t, f.caughtBy, func(t *testing.T) { conformance.RunAsPostgres(t, alteredHarness(f.alter)) })
			expectReport(t, output, f.rule, f.got)
		})
	}
}

func TestRunDeriverNamesACollision(t *testing.T) {
	output := failureOf(t, "", func(t *testing.T) {
		conformance.RunDeriver(t, crc.Unsigned, "user:379939", "harmless", "ticket:7219")
	})
	expectReport(t, output, "share a key", crc.Unsigned("ticket:7219").String())
	if want := `"ticket:7219" and "user:379939"`; !strings.Contains(output, want) {
		t.Errorf("want %s in:\n%s", want, output)
	}
}

func TestMisuseFailsOnceAndNamesTheCause(t *testing.T) {
	t.Parallel()
	for _, misuse := range []struct {
		name, want string
		run        func(*testing.T)
	}{
		{"no Open", "Harness.Open is nil", func(t *testing.T) { conformance.Run(t, conformance.Harness{}) }},
		{"no open", "open is nil", func(t *testing.T) { conformance.RunSQL(t, nil) }},
		{"no pool", "open returned nil", func(t *testing.T) { runOn(t, nil) }},
		{"no deriver", "the deriver is nil", func(t *testing.T) { conformance.RunDeriver(t, nil) }},
		{"too few sessions", "needs 4 connections at once, and is allowed 3", func(t *testing.T) {
			conformance.Run(t, conformance.Harness{Open: openMemory, MaxSessions: 3})
		}},
		{"a pool of one", "needs 4 connections at once, and is allowed 1", func(t *testing.T) {
			db := memory.New().OpenDB(nil)
			db.SetMaxOpenConns(1)
			runOn(t, db)
		}},
		{"a closed pool", "database is closed", func(t *testing.T) {
			db := memory.New().OpenDB(nil)
			db.Close()
			runOn(t, db)
		}},
		{"a pooler in statement mode", "unusable database", func(t *testing.T) {
			runOn(t, openPool(t, "pgx", testenv.StartPgBouncer(t, pgtest.DSN(t), testenv.StatementMode)))
		}},
	} {
		t.Run(misuse.name, func(t *testing.T) {
			if output := failureOf(t, "", misuse.run); strings.Count(output, misuse.want) != 1 {
				t.Errorf("want %q once in:\n%s", misuse.want, output)
			}
		})
	}
}
