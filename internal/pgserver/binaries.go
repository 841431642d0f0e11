package pgserver

import (
	"cmp"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
)

// ErrNotInstalled means that PostgreSQL's server programs were not found.
var ErrNotInstalled = errors.New("PostgreSQL's initdb and postgres are neither on PATH nor where packages install them")

// InstallDirs are patterns for where Debian, Red Hat, Alpine, Homebrew and
// Postgres.app put the server programs, none of which is on PATH by default.
var InstallDirs = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/libexec/postgresql*",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

// binDir returns the folder of the server on PATH, or else of the newest one installed.
func binDir() (string, error) {
	if runtime.GOOS == "windows" {
		return "", errors.Join(ErrNotInstalled, errors.New("installed programs are not used on Windows"))
	}
	candidates := []string{"initdb"}
	for _, pattern := range InstallDirs {
		found, _ := filepath.Glob(filepath.Join(pattern, "initdb")) // fails only on a bad pattern
		slices.SortFunc(found, newestFirst)
		candidates = append(candidates, found...)
	}
	for _, candidate := range candidates {
		if dir, ok := serverBeside(candidate); ok {
			return dir, nil
		}
	}
	return "", ErrNotInstalled
}

// serverBeside rejects client-only packages, which ship initdb without postgres.
func serverBeside(initdb string) (dir string, ok bool) {
	path, err := exec.LookPath(initdb)
	if err != nil {
		return "", false
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", false
	}
	dir = filepath.Dir(path)
	_, err = exec.LookPath(filepath.Join(dir, "postgres"))
	return dir, err == nil
}

// newestFirst orders paths that differ in a version, with "9.6" after "15".
func newestFirst(a, b string) int {
	return cmp.Compare(majorVersion(b), majorVersion(a))
}

func majorVersion(path string) int {
	major, _ := strconv.Atoi(digits.FindString(path)) // no version: 0, so last
	return major
}

var digits = regexp.MustCompile(`\d+`)
