package main

import (
	"context"
	"errors"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys/crc"
)

var schedulerLock = advisory.Name("lock-1")

func (t tour) oneScheduler(ctx context.Context) error {
	t.say("\n2. One scheduler among replicas (CRC32 key %v)", crc.Unsigned("lock-1"))
	if err := t.replica(ctx, t.backend); err != nil {
		return err
	}
	t.say("   the same code on memory.Always:")
	if err := t.replica(ctx, memory.Always()); err != nil {
		return err
	}
	t.say("   the same code on memory.Never:")
	return t.replica(ctx, memory.Never())
}

func (t tour) replica(ctx context.Context, b backend.Backend) error {
	locker, err := advisory.New(b, advisory.WithDeriver(crc.Unsigned))
	if err != nil {
		return err
	}
	defer locker.Close()
	session, err := locker.Session(ctx)
	if err != nil {
		return err
	}
	defer session.Close()

	for _, tick := range []string{"takes", "takes again"} {
		err := session.TryLock(ctx, schedulerLock)
		if errors.Is(err, advisory.ErrBusy) {
			t.say("   this replica stands by")
			return nil
		}
		if err != nil {
			return err
		}
		t.say(`   this replica %s "lock-1"`, tick)
	}
	if err := t.lookFromOutside(ctx, b); err != nil {
		return err
	}
	if err := session.UnlockAll(); err != nil {
		return err
	}
	t.say("   it releases everything")
	return t.lookFromOutside(ctx, b)
}

func (t tour) lookFromOutside(ctx context.Context, b backend.Backend) error {
	other, err := advisory.New(b, advisory.WithDeriver(crc.Unsigned))
	if err != nil {
		return err
	}
	defer other.Close()
	held, err := other.Held(ctx, schedulerLock)
	if err == nil {
		t.say("   another process sees held=%t", held)
	}
	return err
}
