package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	daemonTimeout = time.Minute
	pollInterval  = 5 * time.Millisecond
)

var errPortTaken = errors.New("the port is taken")

// Program says how to run a server program.
type Program struct {
	Path string
	Args []string
	// Ready reports whether it serves, given what it has logged since this start.
	Ready func(pid int, log string) bool
	// StopSignal ends it at once.
	StopSignal os.Signal
}

// Logs is the Ready of a program that says so in its log.
func Logs(text string) func(pid int, log string) bool {
	return func(_ int, log string) bool { return strings.Contains(log, text) }
}

// Daemon is a running server program. No goroutine waits for it, so it does
// not disturb tests that look for leaked goroutines.
type Daemon struct {
	cmd        *exec.Cmd
	stopSignal os.Signal
	// exit reaches end-of-file when the program and all its children are gone.
	exit *os.File
}

// StartDaemon starts a program and waits until it is ready.
func (w Workdir) StartDaemon(program Program) (*Daemon, error) {
	earlierLog := w.Log()
	newLog := func() string { return strings.TrimPrefix(w.Log(), earlierLog) }
	d, err := w.spawn(program)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(daemonTimeout)
	for !program.Ready(d.cmd.Process.Pid, newLog()) {
		if !d.exitsWithin(pollInterval) && time.Now().Before(deadline) {
			continue
		}
		err := d.Stop()
		log := newLog()
		if strings.Contains(log, "Address already in use") {
			err = errPortTaken
		}
		return nil, errors.Join(fmt.Errorf("%s did not start:\n%s", filepath.Base(program.Path), log), err)
	}
	return d, nil
}

func (w Workdir) spawn(program Program) (*Daemon, error) {
	cmd, err := w.command(folders.Adopt, program.Path, program.Args)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(w.path, logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	exit, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer held.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = append(cmd.ExtraFiles, held)
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, exit.Close())
	}
	return &Daemon{cmd: cmd, stopSignal: program.StopSignal, exit: exit}, nil
}

func (d *Daemon) exitsWithin(timeout time.Duration) bool {
	_ = d.exit.SetReadDeadline(time.Now().Add(timeout)) // if this fails, so does Read
	_, err := d.exit.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Exited reports whether the program has ended by itself.
func (d *Daemon) Exited() bool { return d.exitsWithin(pollInterval) }

// Stop ends the program abruptly and waits for it and its children.
func (d *Daemon) Stop() error { return d.stopBy(d.stopSignal) }

func (d *Daemon) stopBy(signal os.Signal) error {
	defer d.exit.Close()
	err := d.cmd.Process.Signal(signal)
	if !d.exitsWithin(daemonTimeout) {
		err = errors.Join(fmt.Errorf("%s ignored the signal %q", d.cmd.Path, signal), d.cmd.Process.Kill())
	}
	_ = d.cmd.Wait() // reports only the signal
	return err
}

// OnFreePort calls start with a free loopback port, and with another if a
// daemon found that one taken after all.
func OnFreePort(start func(port int) error) error {
	// Below the range that the kernel hands out, a stopped server's port stays free.
	const lowest, count, attempts = 12000, 20000, 20
	err := errPortTaken
	for range attempts {
		port := lowest + rand.IntN(count)
		probe, listenErr := net.Listen("tcp", Loopback(port))
		if listenErr != nil {
			err = listenErr
			continue
		}
		probe.Close()
		if err = start(port); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
