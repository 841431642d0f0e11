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

// cronElector lets the replica that leads run every job.
type cronElector struct {
	term atomic.Pointer[context.Context]
}

func (e *cronElector) campaign(ctx context.Context, locker *advisory.Locker) error {
	return locker.Lead(ctx, advisory.Name("cron"), func(term context.Context) error {
		e.term.Store(&term)
		<-term.Done()
		return nil
	})
}

func (e *cronElector) IsLeader(context.Context) error {
	if term := e.term.Load(); term != nil {
		return context.Cause(*term)
	}
	return errors.New("not the leader")
}

type candidate struct {
	cronElector
	runs   atomic.Int32
	resign func()
}

func (s *scene) newCandidate() *candidate {
	t, c, locker := s.t, new(candidate), s.replica()
	ctx, cancel := context.WithCancel(t.Context())
	c.resign = cancel
	ended := make(chan error)
	go func() { ended <- c.campaign(ctx, locker) }()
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

	term := *awaitLeader(t, all).term.Load()
	s.terminateHolder()
	<-term.Done()
	wantErr(t, context.Cause(term), advisory.ErrLost)

	second := awaitLeader(t, all)
	second.resign()
	if awaitLeader(t, all) == second {
		t.Error("the leader that resigned still leads")
	}
}
