package mux

import (
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

func TestSlicesGrowOnlyWhileTheKeyChangesHands(t *testing.T) {
	const self = 9
	for name, test := range map[string]struct {
		holders [][]int // at the end of each unserved slice
		want    []time.Duration
	}{
		"one steady holder":         {[][]int{{1}, {1}, {1}}, []time.Duration{1, 1, 1}},
		"two that alternate":        {[][]int{{1}, {2}, {1}, {2}}, []time.Duration{1, 2, 4, 8}},
		"holds longer than a slice": {[][]int{{1}, {2}, {2}, {2}, {1}}, []time.Duration{1, 2, 1, 1, 4}},
		"readers that look alike":   {[][]int{{1, 2}, {1, 2}, {1, 2}}, []time.Duration{1, 2, 4}},
		"an upgrade behind one":     {[][]int{{self, 1}, {self, 1}}, []time.Duration{1, 1}},
		"a prepared transaction":    {[][]int{{0}, {0}}, []time.Duration{1, 1}},
		"passed over for ever":      {[][]int{{1}, {2}, {3}, {4}, {5}, {6}, {7}}, []time.Duration{1, 2, 4, 8, 16, 30, 30}},
	} {
		var (
			p   pace
			got []time.Duration
		)
		for _, holders := range test.holders {
			entries := []backend.Entry{{PID: 7}} // another waiter
			for _, pid := range holders {
				entries = append(entries, backend.Entry{PID: pid, Granted: true})
			}
			p.observe(entries, self, true)
			got = append(got, p.slice(time.Second)/time.Second)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: slices of %d seconds, want %d", name, got, test.want)
		}
	}
}

func TestPollsSlowDownWithAgeAndNumber(t *testing.T) {
	for _, test := range []struct {
		waited time.Duration
		keys   int
		want   time.Duration
	}{
		{0, 1, time.Millisecond},
		{20 * time.Millisecond, 1, 4 * time.Millisecond},
		{time.Hour, 499, 32 * time.Millisecond},
		{time.Hour, 1000, 64 * time.Millisecond},
		{time.Hour, 100_000, 512 * time.Millisecond},
	} {
		if got := pollInterval(test.waited, test.keys); got != test.want {
			t.Errorf("after %v with %d keys: %v, want %v", test.waited, test.keys, got, test.want)
		}
	}
}
