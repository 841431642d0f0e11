//go:build !unix

package testserver

import (
	"os"
	"os/exec"
)

func runAsOwner(*exec.Cmd, string) error { return nil }

func handOver(string) error { return nil }

func tempRoot() string { return os.TempDir() }
