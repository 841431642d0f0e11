package testserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// ErrNotInstalled means that a server's programs were not found.
var ErrNotInstalled = errors.New("not installed")

// Product is a database server that can be run from installed programs.
type Product struct {
	Name string
	// BinVariable is the environment variable that may name the programs' folder.
	BinVariable string
	// InstallDirs are patterns for where packages put the server, off an ordinary user's PATH.
	InstallDirs []string

	servers []string // the names that the server program goes by
	engine  func(server string) (engine, error)
}

// find returns the server in BinVariable's folder. With that unset it returns
// the one on PATH, or else the newest one installed.
func (p *Product) find() (server string, err error) {
	names := strings.Join(p.servers, " or ")
	if dir := os.Getenv(p.BinVariable); dir != "" {
		if dir, err = filepath.Abs(dir); err != nil {
			return "", err
		}
		if server, ok := p.serverIn(dir); ok {
			return server, nil
		}
		return "", fmt.Errorf("%s has no program %s", dir, names)
	}
	if runtime.GOOS == "windows" {
		return "", fmt.Errorf("installed programs are not used on Windows, so %s counts as %w", p.Name, ErrNotInstalled)
	}
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, pattern := range p.InstallDirs {
		found, _ := filepath.Glob(pattern) // fails only on a bad pattern
		slices.SortFunc(found, newestFirst)
		dirs = append(dirs, found...)
	}
	for _, dir := range dirs {
		if server, ok := p.serverIn(dir); ok {
			return server, nil
		}
	}
	return "", fmt.Errorf("%s is %w: %s is neither on PATH nor where packages put it", p.Name, ErrNotInstalled, names)
}

// serverIn follows links, since the server's companions are beside the real file.
func (p *Product) serverIn(dir string) (server string, ok bool) {
	for _, name := range p.servers {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			path, err = filepath.EvalSymlinks(path)
			return path, err == nil
		}
	}
	return "", false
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
