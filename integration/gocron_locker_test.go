package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// cronLocker lets one replica run each job. skew exceeds the difference
// between the replicas' clocks, and is less than the shortest interval.
type cronLocker struct {
	locker *advisory.Locker
	skew   time.Duration
}

func (c cronLocker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	lock, err := c.locker.TryLock(ctx, advisory.Name("cron:"+job).HoldAtLeast(c.skew))
	if err != nil {
		return nil, err
	}
	return cronLock{lock}, nil
}

type cronLock struct{ lock *advisory.Lock }

func (c cronLock) Unlock(context.Context) error { return c.lock.Unlock() }

// cronReplica is a scheduler whose one job runs when the test says that it is due.
type cronReplica struct {
	job           gocron.Job
	runs, refused atomic.Int32
}

func newCronReplica(t *testing.T, option gocron.SchedulerOption) *cronReplica {
	r := new(cronReplica)
	scheduler := must(gocron.NewScheduler(option))
	r.job = must(scheduler.NewJob(gocron.DurationJob(time.Hour), gocron.NewTask(func() { r.runs.Add(1) }),
		gocron.WithName("report"),
		gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) {
			if errors.Is(err, advisory.ErrBusy) {
				r.refused.Add(1)
			}
		}))))
	scheduler.Start()
	t.Cleanup(func() { check(t, scheduler.Shutdown()) })
	return r
}

// tick reports whether the job ran.
func (r *cronReplica) tick(t *testing.T) bool {
	runs, refused := r.runs.Load(), r.refused.Load()
	check(t, r.job.RunNow())
	testenv.Eventually(t, "the job to run or be refused", func() bool { return r.runs.Load()+r.refused.Load() > runs+refused })
	return r.runs.Load() > runs
}

func TestGocronLockerKeepsALateReplicaFromRepeatingAJob(t *testing.T) {
	s := newScene(t)
	const skew = 3 * time.Second
	released := make(chan struct{}, 1)
	punctual := newCronReplica(t, gocron.WithDistributedLocker(cronLocker{s.replica(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Released {
			released <- struct{}{}
		}
	})), skew}))
	late := newCronReplica(t, gocron.WithDistributedLocker(cronLocker{s.replica(), 0}))

	began := time.Now()
	if !punctual.tick(t) {
		t.Fatal("the first replica did not run the job")
	}
	<-released
	if late.tick(t) {
		t.Fatalf("the job ran again after %v", time.Since(began))
	}
	s.awaitLocks(0)
	if held := time.Since(began); held < skew {
		t.Errorf("the lock was free after %v, want %v", held, skew)
	}
	if !late.tick(t) {
		t.Error("the next run was refused")
	}
}
