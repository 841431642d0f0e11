package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

const (
	maxHoldersShown = 5
	holdersTimeout  = 2 * time.Second
)

// acquire waits for the lock until a signal comes. What it leaves behind then ends with db.
func acquire(db database, o order, signals <-chan os.Signal) (*advisory.Lock, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var (
		lock *advisory.Lock
		done = make(chan error, 1)
	)
	go func() {
		var err error
		if lock, err = db.Lock(ctx, o.request); errors.Is(err, advisory.ErrBusy) {
			err = busy(ctx, db, o)
		} else if err != nil {
			err = failf(statusDatabase, "cannot take %v: %v", o.lock, cause(err))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return lock, err
	case s := <-signals:
		return nil, ending{signal: s.(syscall.Signal)}
	}
}

func busy(ctx context.Context, db database, o order) error {
	if o.quiet {
		return ending{code: o.busyStatus}
	}
	return failf(o.busyStatus, "%v is busy%s", o.lock, holders(ctx, db, o.lock))
}

func announceWait(ctx context.Context, db database, lock target) {
	if who := holders(ctx, db, lock); ctx.Err() == nil {
		warn("waiting for %v%s", lock, who)
	}
}

// holders ends a sentence about lock with who holds it, if that can be learnt.
func holders(ctx context.Context, db database, lock target) string {
	ctx, cancel := context.WithTimeout(ctx, holdersTimeout)
	defer cancel()
	entries, err := db.Inspect(ctx, lock.request())
	if err != nil {
		return fmt.Sprintf(" (cannot tell who holds it: %v)", cause(err))
	}
	var all []string
	for _, e := range entries {
		if e.Granted {
			all = append(all, describe(e))
		}
	}
	if more := len(all) - maxHoldersShown; more > 0 {
		all = append(all[:maxHoldersShown], fmt.Sprintf("and %d more", more))
	}
	if len(all) == 0 {
		return ""
	}
	return ", held by " + strings.Join(all, ", ")
}

func describe(e advisory.Entry) string {
	switch {
	case e.PID == 0:
		return fmt.Sprintf("a prepared transaction (%v)", e.Mode)
	case e.Application == "":
		return fmt.Sprintf("server pid %d (%v)", e.PID, e.Mode)
	}
	return fmt.Sprintf("%s (server pid %d, %v)", quote(e.Application), e.PID, e.Mode)
}
