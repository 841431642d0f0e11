package conformance

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"
)

func TestCasesAreWellFormed(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range slices.Concat(allCases(), postgresRuleCases(), sqlCases()) {
		if seen[c.name] || c.rule == "" || c.sessions < 1 || c.sessions > MinSessions {
			t.Errorf("case %q needs a name of its own, a rule, and 1 to %d sessions", c.name, MinSessions)
		}
		seen[c.name] = true
	}
}

func TestLinksNoDriverAndNoDockerClient(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	if found := regexp.MustCompile(`.*(lib/pq|jackc|go-sql-driver|docker).*`).FindAll(imports, -1); found != nil {
		t.Errorf("package conformance imports %s", found)
	}
}
