package mux

import (
	"testing"
	"time"
)

func TestPoliteWaitsInVainGrowRarer(t *testing.T) {
	var m manners
	now := time.Hour
	want := func(at time.Duration, waiters int) {
		t.Helper()
		if got := m.waiters(3, at); got != waiters {
			t.Errorf("%d links may wait after %v, want %d", got, at-now, waiters)
		}
	}
	m.connected(10*time.Millisecond, now)
	m.waited(false, now)
	want(now, 3)

	m.connected(time.Second, now)
	want(now, 1)
	for _, pause := range []time.Duration{500 * time.Millisecond, time.Second, 2 * time.Second} {
		m.waited(false, now)
		want(now+pause-1, 0)
		want(now+pause, 1)
	}
	want(now+2*politeFor, 3)
	m.waited(true, now)
	want(now, 1)
}
