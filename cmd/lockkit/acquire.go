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

// grant is a held lock. Its token is zero if it is shared.
type grant struct {
	*advisory.Lock
	token int64
}

// acquire waits for the lock until a signal comes. What it leaves behind after that or an error ends with db.
func acquire(db database, o order, signals <-chan os.Signal) (grant, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var (
		lock grant
		done = make(chan error, 1)
	)
	go func() {
		var err error
		if lock, err = take(ctx, db, o); errors.Is(err, advisory.ErrBusy) {
			err = busy(ctx, db, o)
		} else if err != nil {
			err = failf(statusDatabase, "cannot take %v: %v", o.lock, db.explain(err))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return lock, err
	case s := <-signals:
		return grant{}, ending{signal: s.(syscall.Signal)}
	}
}

func take(ctx context.Context, db database, o order) (g grant, err error) {
	if g.Lock, err = db.Lock(ctx, o.request); err == nil && !o.shared {
		g.token, err = advisory.Token(g.Context())
	}
	return g, err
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
	case e.Application == "" && e.Address != "":
		return fmt.Sprintf("a client at %s (server pid %d, %v)", e.Address, e.PID, e.Mode)
	case e.Application == "":
		return fmt.Sprintf("server pid %d (%v)", e.PID, e.Mode)
	}
	return fmt.Sprintf("%s (server pid %d, %v)", quote(e.Application), e.PID, e.Mode)
}
