package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/lockkit/lockkit"

const outsideProgram = `package main

import (
	"context"
	"fmt"

	"` + module + `/advisory"
	"` + module + `/backend/memory"
	sqlbackend "` + module + `/backend/sql"
)

func main() {
	_, err := advisory.New(sqlbackend.New(nil))
	locker, _ := advisory.New(memory.New())
	fmt.Println(err != nil, locker.Do(context.Background(), advisory.Name("job"), func(context.Context) error { return nil }))
}
`

func TestOutsideModuleLinksNoDriverAndNoDockerClient(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	must(t, err)
	origin, app := t.TempDir(), t.TempDir()
	env := os.Environ()
	run := func(dir, program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		var stderr strings.Builder
		cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s %v: %v\n%s", program, args, err, &stderr)
		}
		return strings.TrimSpace(string(out))
	}

	// The working tree, as a repository of one commit.
	run(origin, "git", "init", "--initial-branch=main")
	run(origin, "git", "--work-tree="+root, "add", "--all")
	run(origin, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--message=tree")
	run(origin, "git", "-c", "tag.gpgsign=false", "tag", "v0.1.0")

	// Its requirements come from the module cache, so nothing leaves the machine.
	// Listing them all spares go the rest of the module graph, which may not be there.
	requirements := strings.Fields(run(root, "go", "list", "-deps", "-f",
		`{{with .Module}}{{if not .Main}}-require={{.Path}}@{{.Version}}{{end}}{{end}}`, "./advisory", "./backend/..."))
	cached := filepath.Join(run(root, "go", "env", "GOMODCACHE"), "cache", "download")
	env = append(env, "GOPROXY=file://"+filepath.ToSlash(cached), "GOPRIVATE="+module, "GOSUMDB=off", "GOWORK=off",
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -buildvcs=false -mod=mod",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+filepath.ToSlash(origin)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	must(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(outsideProgram), 0o600))
	run(app, "go", "mod", "init", "example.com/app")
	run(app, "go", append([]string{"mod", "edit", "-require=" + module + "@v0.1.0"}, requirements...)...)
	if out := run(app, "go", "run", "."); out != "true <nil>" {
		t.Errorf("the program printed %q", out)
	}
	for _, dep := range strings.Fields(run(app, "go", "list", "-deps", ".")) {
		for _, unwanted := range []string{"lib/pq", "jackc", "docker"} {
			if strings.Contains(dep, unwanted) {
				t.Errorf("the program links %s", dep)
			}
		}
	}
}
