package contest

import (
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const ms = time.Millisecond

func holder(pid int) backend.Entry { return backend.Entry{PID: pid, Granted: true} }
func reader(pid int) backend.Entry {
	return backend.Entry{PID: pid, Granted: true, Mode: backend.Shared}
}
func waiter(pid int) backend.Entry { return backend.Entry{PID: pid} }

type look = []backend.Entry

func TestSlicesGrowOnlyWhileTheKeyChangesHands(t *testing.T) {
	c := New(time.Second)
	for i, step := range []struct {
		saw  look
		want time.Duration
	}{
		{look{holder(1)}, 500 * ms},
		{look{holder(1), waiter(2)}, 500 * ms},
		{look{holder(2)}, 1000 * ms},
		{look{holder(1)}, 2000 * ms},
		{look{holder(1)}, 500 * ms},
		{look{holder(2)}, 4000 * ms}, // holds that are longer than a slice
		{look{reader(1), reader(2)}, 8000 * ms},
		{look{reader(1), reader(2)}, 16000 * ms},
		{look{holder(1)}, maxSlice},
	} {
		c.Unserved()
		if c.Look(step.saw, time.Second); c.Slice(500*ms) != step.want {
			t.Errorf("step %d: the slice is %v, want %v", i, c.Slice(500*ms), step.want)
		}
	}
}

func TestDepartedAreThoseThatMayHaveHeld(t *testing.T) {
	for name, c := range map[string]struct {
		before, after look
		want          []int
	}{
		"nobody left":                    {look{holder(1), waiter(2)}, look{holder(1), waiter(2)}, nil},
		"a waiter behind a holder":       {look{waiter(2), holder(1)}, look{holder(1)}, nil},
		"the holder":                     {look{holder(1), waiter(2)}, look{holder(2)}, []int{1}},
		"a waiter that may have been it": {look{holder(1), waiter(2)}, look{holder(3)}, []int{1, 2}},
		"one reader of two":              {look{reader(1), reader(2)}, look{reader(2)}, []int{1}},
		"no session":                     {look{holder(0)}, nil, nil},
	} {
		contest := New(time.Second)
		contest.Look(c.before, time.Second)
		var got []int
		for _, e := range contest.Departed(c.after) {
			got = append(got, e.PID)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got sessions %v, want %v", name, got, c.want)
		}
	}
}

func TestAWaiterThatKeepsMissingJoinsAnyCrowd(t *testing.T) {
	c, looks := New(time.Second), 0
	for queue := slices.Repeat(look{waiter(9)}, 20); looks == 0 || !c.Queues(false); looks++ {
		c.Look(append(queue, holder(looks+100)), time.Second)
	}
	if want := 1 + (21-crowd)*missesPerPlace; looks != want {
		t.Errorf("it joined after %d looks, want %d", looks, want)
	}
}

func TestAStandbyIsQuietAgainOnceAHolderSettles(t *testing.T) {
	c := New(time.Second)
	for pid := range 3 {
		c.Look(look{holder(pid + 1)}, time.Second)
	}
	if c.Look(look{holder(3)}, time.Second+settled); !c.Queues(true) {
		t.Error("it does not queue after two changes")
	}
	if c.Look(look{holder(3)}, 2*time.Second+settled); c.Queues(true) {
		t.Error("it still queues behind a settled holder")
	}
}

func TestPollsSlowDownAndAlign(t *testing.T) {
	c := New(0)
	for now, want := range map[time.Duration]time.Duration{0: ms, 21 * ms: 24 * ms, 1000 * ms: 1024 * ms, 3200 * time.Hour: 3200*time.Hour + MaxPoll} {
		if got := c.NextPoll(now, false); got != want {
			t.Errorf("after %v the next poll is at %v, want %v", now, got, want)
		}
	}
}

func TestPollsSlowDownWhileTheyMeetCongestion(t *testing.T) {
	const now = time.Minute
	c := New(time.Second)
	pauseAfter := func(polls int, queued time.Duration) time.Duration {
		for range polls {
			c.Polled(queued)
		}
		return c.NextPoll(now, false) - now
	}
	if got := pauseAfter(3, 50*ms); got != 400*ms {
		t.Errorf("after three congested polls the pause is %v, want 400ms", got)
	}
	if got := pauseAfter(100, 50*ms); got != maxBackoff {
		t.Errorf("after many the pause is %v, want %v", got, maxBackoff)
	}
	if got := pauseAfter(20, ms); got > MaxPoll {
		t.Errorf("once the congestion is over the pause is %v, want at most %v", got, MaxPoll)
	}
}
