//go:build !unix

package janitor

import (
	"os"
	"os/exec"
	"os/signal"
)

// Without process groups a janitor removes things but stops no program.

func joinGroup(*exec.Cmd, int, *os.File) {}

func ignoreSignals() { signal.Ignore(os.Interrupt) }

func stopGroup() {}

func exitWithGroup() { os.Exit(0) }
