package memory_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
)

// The service and the tests of docs/testing.md.

type Billing struct {
	Locker *advisory.Locker
	Charge func(context.Context) error
}

func (b Billing) Run(ctx context.Context) error {
	return b.Locker.Do(ctx, advisory.Name("billing").Within(time.Hour), b.Charge)
}

func newBilling(t *testing.T) (Billing, *memory.Backend) {
	fake := memory.New()
	locker, err := advisory.New(fake)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		defer locker.Close()
		fake.AssertFree(t) // before Close, which frees whatever leaked
	})
	return Billing{Locker: locker, Charge: func(context.Context) error { return nil }}, fake
}

func TestBillingGivesUpAfterAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		billing, fake := newBilling(t)
		fake.Name("billing").Hold()

		if err := billing.Run(t.Context()); !errors.Is(err, advisory.ErrBusy) {
			t.Fatalf("got %v, want ErrBusy", err)
		}
	})
}

func TestBillingStopsWhenTheLockIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		billing, fake := newBilling(t)
		billing.Charge = func(ctx context.Context) error {
			fake.Name("billing").Drop(t)
			<-ctx.Done()
			return ctx.Err()
		}

		if err := billing.Run(t.Context()); !errors.Is(err, advisory.ErrLost) {
			t.Fatalf("got %v, want ErrLost", err)
		}
	})
}

func TestBillingStopsAtAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		billing, fake := newBilling(t)
		billing.Charge = func(ctx context.Context) error {
			fake.Failover()
			<-ctx.Done()
			return ctx.Err()
		}

		if err := billing.Run(t.Context()); !errors.Is(err, advisory.ErrLost) {
			t.Fatalf("got %v, want ErrLost", err)
		}
	})
}

func TestBillingReportsAnOutage(t *testing.T) {
	billing, fake := newBilling(t)
	outage := errors.New("connection refused")
	fake.FailNext(outage)

	if err := billing.Run(t.Context()); !errors.Is(err, outage) {
		t.Fatalf("got %v, want the outage", err)
	}
}

func TestBillingRunsQueue(t *testing.T) {
	billing, fake := newBilling(t)
	release := fake.Name("billing").Hold()
	results := make(chan error)
	for range 3 {
		go func() { results <- billing.Run(t.Context()) }()
	}

	fake.Name("billing").WaitQueued(t, 3)
	release()
	if err := errors.Join(<-results, <-results, <-results); err != nil {
		t.Fatal(err)
	}
}
