// Package janitor cleans up after a test process, however it ends.
//
// A janitor is a copy of the running binary that reads a list of things to
// remove from a pipe. The pipe closes when the test process ends, even by
// SIGKILL; the janitor then stops the programs that it adopted, removes what
// is still listed, and exits. It shares the test's standard error, so go test
// waits for it.
package janitor

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

const roleVariable = "LOCKKIT_JANITOR"

// Janitor removes one kind of thing, each described by a T that survives
// encoding as JSON. Its process starts on first use.
type Janitor[T comparable] struct {
	start func() (*process, error)
}

// process is the test's side of a running janitor.
type process struct {
	pid    int
	orders *os.File
	// Adopted and awaited programs inherit presence, so the janitor reads
	// end-of-file from its other end once they and their children are gone.
	presence *os.File
}

type order[T any] struct {
	Item   T
	Forget bool
}

// New must initialise a package-level variable: in the janitor's own process
// it does the janitor's work and never returns, so no test runs there.
func New[T comparable](name string, remove func(T) error) *Janitor[T] {
	if os.Getenv(roleVariable) == name {
		serve(name, remove)
	}
	return &Janitor[T]{start: sync.OnceValues(func() (*process, error) {
		p, err := start(name)
		if err != nil {
			return nil, fmt.Errorf("start the process that removes %s: %w", name, err)
		}
		return p, nil
	})}
}

// Watch lists item for removal. Call it before creating the item.
func (j *Janitor[T]) Watch(item T) error { return j.send(order[T]{Item: item}) }

// Forget takes an item that is already gone off the list.
func (j *Janitor[T]) Forget(item T) error { return j.send(order[T]{Item: item, Forget: true}) }

func (j *Janitor[T]) send(o order[T]) error {
	p, err := j.start()
	if err != nil {
		return err
	}
	return json.NewEncoder(p.orders).Encode(o)
}

// Adopt prepares cmd so that the janitor stops it, with SIGQUIT and then
// SIGKILL. It sets cmd.SysProcAttr.
func (j *Janitor[T]) Adopt(cmd *exec.Cmd) error {
	p, err := j.start()
	if err != nil {
		return err
	}
	joinGroup(cmd, p.pid, p.presence)
	return nil
}

// Await prepares cmd, which must soon end by itself, so that the janitor lets
// it finish before removing anything. It sets cmd.SysProcAttr.
func (j *Janitor[T]) Await(cmd *exec.Cmd) error {
	p, err := j.start()
	if err != nil {
		return err
	}
	joinGroup(cmd, 0, p.presence)
	return nil
}

func start(name string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ordersIn, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ordersIn.Close()
	absence, presence, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer absence.Close()

	cmd := exec.Command(self, "-test.run=^$")
	cmd.Env = append(os.Environ(), roleVariable+"="+name)
	cmd.Stdin, cmd.Stderr = ordersIn, os.Stderr
	// In a group of its own it survives Ctrl-C and a kill of the test's group.
	joinGroup(cmd, 0, absence)
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer ready.Close()
	if _, err := io.Copy(io.Discard, ready); err != nil {
		return nil, err
	}
	return &process{pid: cmd.Process.Pid, orders: orders, presence: presence}, nil
}

func serve[T comparable](name string, remove func(T) error) {
	ignoreSignals()
	os.Stdout.Close() // tells the test that the janitor is ready

	items := map[T]bool{}
	for orders := json.NewDecoder(os.Stdin); ; {
		var o order[T]
		if orders.Decode(&o) != nil {
			break
		}
		if o.Forget {
			delete(items, o.Item)
		} else {
			items[o.Item] = true
		}
	}

	stopGroup()
	for item := range items {
		if err := remove(item); err != nil {
			fmt.Fprintf(os.Stderr, "lockkit: remove %s left by a test: %v\n", name, err)
		}
	}
	exitWithGroup()
}
