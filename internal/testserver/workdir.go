package testserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockkit/lockkit/internal/testserver/janitor"
)

var folders = janitor.New("folders", os.RemoveAll)

// Adopt prepares cmd so that it does not outlive this process.
func Adopt(cmd *exec.Cmd) error { return folders.Adopt(cmd) }

// Workdir is a temporary folder in which programs run without root's rights.
// Neither it nor they outlive this process.
type Workdir struct{ path string }

// NewWorkdir creates an empty Workdir.
func NewWorkdir() (Workdir, error) {
	w := Workdir{filepath.Join(tempRoot(), "lockkit-"+rand.Text())}
	if err := folders.Watch(w.path); err != nil {
		return Workdir{}, err
	}
	if err := os.Mkdir(w.path, 0o700); err != nil {
		return Workdir{}, err
	}
	return w, handOver(w.path)
}

// Remove deletes the folder.
func (w Workdir) Remove() error {
	if err := os.RemoveAll(w.path); err != nil {
		return err
	}
	return folders.Forget(w.path)
}

// WriteFile writes a file that the folder's programs can read.
func (w Workdir) WriteFile(name, content string) error {
	path := filepath.Join(w.path, name)
	return errors.Join(os.WriteFile(path, []byte(content), 0o600), handOver(path))
}

// Log returns all that the folder's daemons have printed.
func (w Workdir) Log() string { return w.read(logFile) }

const logFile = "log"

// read treats a file that a daemon has yet to write as empty.
func (w Workdir) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(w.path, name))
	return string(content)
}

func (w Workdir) command(entrust func(*exec.Cmd) error, program string, args []string) (*exec.Cmd, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = w.path
	// The developer's PG* and MYSQL* variables are meant for some other server.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PG") || strings.HasPrefix(v, "MYSQL")
	})
	cmd.Env = append(cmd.Env, "LC_ALL=C", "HOME="+w.path)
	if err := entrust(cmd); err != nil {
		return nil, err
	}
	return cmd, runAsOwner(cmd, w.path)
}

// run is never interrupted, since a signalled initdb leaves shared memory behind.
func (w Workdir) run(program string, args ...string) error {
	cmd, err := w.command(folders.Await, program, args)
	if err != nil {
		return err
	}
	output, err := cmd.CombinedOutput()
	if errors.Is(err, os.ErrPermission) && os.Geteuid() == 0 {
		return fmt.Errorf("%w (root runs servers as the user nobody, who must be able to reach their programs)", err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, output)
	}
	return nil
}
