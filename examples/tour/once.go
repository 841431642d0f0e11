package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/advisory"
)

func (t tour) runOnce(ctx context.Context) error {
	t.say("\n1. A job that must not run twice: a lock that ends at release, or with its lease")
	locker, err := advisory.New(t.backend)
	if err != nil {
		return err
	}
	defer locker.Close()
	job := advisory.Name("test lock")
	report := func(what string) func(context.Context) error {
		return func(context.Context) error {
			t.say("   %s", what)
			return nil
		}
	}

	err = locker.TryDo(ctx, job, func(ctx context.Context) error {
		t.say(`   the first caller holds "test lock"`)
		refusal := locker.TryDo(ctx, job, report("a second caller got in"))
		if !errors.Is(refusal, advisory.ErrBusy) {
			return errors.Join(errors.New("the second caller was not told that the lock is busy"), refusal)
		}
		t.say("   a second is refused: %v", refusal)
		return locker.TryDo(ctx, advisory.Name("another lock"), report("a different lock is granted"))
	})
	if err != nil {
		return fmt.Errorf("running the job: %w", err)
	}
	return locker.TryDo(ctx, job, report(`afterwards "test lock" can be taken again`))
}
