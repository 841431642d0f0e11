package integration

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

type cronElector struct{ locker *advisory.Locker }

func (e cronElector) campaign(ctx context.Context) error {
	return e.locker.Lead(ctx, advisory.Name("cron"), func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
}

func (e cronElector) IsLeader(context.Context) error {
	if !e.locker.Holds(advisory.Name("cron")) {
		return errors.New("not the leader")
	}
	return nil
}

type candidate struct {
	cronElector
	runs   atomic.Int32
	lost   atomic.Bool
	resign func()
}

func (s *scene) newCandidate() *candidate {
	t, c := s.t, new(candidate)
	c.locker = s.replica(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Lost {
			c.lost.Store(true)
		}
	}))
	ctx, cancel := context.WithCancel(t.Context())
	c.resign = cancel
	ended := make(chan error)
	go func() { ended <- c.campaign(ctx) }()
	scheduler := must(gocron.NewScheduler(gocron.WithDistributedElector(c)))
	must(scheduler.NewJob(gocron.DurationJob(20*time.Millisecond), gocron.NewTask(func() { c.runs.Add(1) })))
	scheduler.Start()
	t.Cleanup(func() {
		check(t, scheduler.Shutdown())
		wantErr(t, <-ended, context.Canceled)
	})
	return c
}

func (c *candidate) leads() bool { return c.IsLeader(context.Background()) == nil }

// awaitLeader returns the candidate that runs the jobs, having seen that no other does.
func awaitLeader(t *testing.T, all []*candidate) *candidate {
	t.Helper()
	testenv.Eventually(t, "a leader", func() bool { return slices.ContainsFunc(all, (*candidate).leads) })
	leader := all[slices.IndexFunc(all, (*candidate).leads)]
	for _, c := range all {
		c.runs.Store(0)
	}
	testenv.Eventually(t, "the leader's jobs", func() bool { return leader.runs.Load() >= 10 })
	for _, c := range all {
		// A run that was allowed before a change of leader may count after it.
		if c != leader && (c.leads() || c.runs.Load() > 1) {
			t.Fatal("two replicas run jobs")
		}
	}
	return leader
}

func TestGocronElectorKeepsOneLeader(t *testing.T) {
	s := newScene(t)
	all := []*candidate{s.newCandidate(), s.newCandidate(), s.newCandidate()}

	first := awaitLeader(t, all)
	s.evict(advisory.Name("cron"))
	testenv.Eventually(t, "the leader to learn of its loss", func() bool {
		// In this order, a successor that is seen has begun before the old leader was asked.
		succeeded := slices.ContainsFunc(all, func(c *candidate) bool { return c != first && c.leads() })
		if succeeded && first.leads() {
			t.Fatal("two replicas lead")
		}
		return first.lost.Load() // it may lead again before the next look
	})

	second := awaitLeader(t, all)
	second.resign()
	testenv.Eventually(t, "the resignation", func() bool { return !second.leads() })
	if awaitLeader(t, all) == second {
		t.Error("the leader that resigned still leads")
	}
}
