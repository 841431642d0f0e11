//go:build unix

package testserver

import (
	"cmp"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// The servers and PgBouncer refuse to run as root, so root runs them as nobody.

// runAsOwner makes cmd run as the user to whom handOver gave dir.
func runAsOwner(cmd *exec.Cmd, dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
	}
	return nil
}

// handOver gives path to the user who runs the servers.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, err := strconv.Atoi(nobody.Uid)
	if err != nil {
		return err
	}
	return os.Chown(path, uid, uid)
}

// tempRoot is os.TempDir, unless that is root's own and closed to other users.
func tempRoot() string {
	root, err := filepath.Abs(os.TempDir())
	if err != nil || os.Geteuid() != 0 {
		return cmp.Or(root, os.TempDir())
	}
	for dir := root; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o001 == 0 {
			return "/tmp"
		}
	}
	return root
}
