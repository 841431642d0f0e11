// Package monitor is the one mutex and the one clock that a Locker's engine
// shares, with the ways to sleep while holding that mutex.
package monitor

import (
	"sync"
	"time"
)

// maxSpare bounds the channels that are kept, so that a burst's memory is given back.
const maxSpare = 1024

// Monitor is a mutex and a monotonic clock. Except for Now and After, its
// methods are called with the mutex held.
type Monitor struct {
	sync.Mutex
	epoch time.Time
	spare []chan struct{} // empty ones, for Sleep
}

// New returns a Monitor whose clock never reads zero, so that zero can mean "not set".
func New() *Monitor { return &Monitor{epoch: time.Now().Add(-time.Second)} }

// Now reads the clock.
func (m *Monitor) Now() time.Duration { return time.Since(m.epoch) }

// After calls f, with the mutex held, once d has passed.
func (m *Monitor) After(d time.Duration, f func(now time.Duration)) *time.Timer {
	// In a synctest bubble a timer that is already due runs on the caller's
	// thread, which can crash the race detector; see golang/go#78156.
	return time.AfterFunc(max(d, time.Nanosecond), func() {
		m.Lock()
		defer m.Unlock()
		f(m.Now())
	})
}

// Unlocked runs f without the mutex, and has it again afterwards even if f panics.
func (m *Monitor) Unlocked(f func()) {
	m.Unlock()
	defer m.Lock()
	f()
}

// Signal wakes the one goroutine that sleeps on it. The zero value is ready.
type Signal struct {
	wake chan struct{} // nil unless it has a sleeper that has not been notified
}

// Notify wakes the sleeper, if there is one. The mutex must be held.
func (s *Signal) Notify() {
	if s.wake != nil {
		s.wake <- struct{}{} // never blocks: it is buffered, and sent to once
		s.wake = nil
	}
}

// Sleep lets go of the mutex until s is notified, done is closed or timeout
// fires. The caller checks its own condition afterwards.
func (m *Monitor) Sleep(s *Signal, done <-chan struct{}, timeout <-chan time.Time) (timedOut bool) {
	var wake chan struct{}
	if last := len(m.spare) - 1; last >= 0 {
		wake, m.spare = m.spare[last], m.spare[:last]
	} else {
		wake = make(chan struct{}, 1)
	}
	s.wake = wake
	m.Unlock()
	notified := true
	if done == nil && timeout == nil {
		<-wake
	} else {
		select {
		case <-wake:
		case <-done:
			notified = false
		case <-timeout:
			notified, timedOut = false, true
		}
	}
	m.Lock()
	if !notified && s.wake == nil {
		<-wake // the notice came too late to wake us
	}
	if s.wake = nil; len(m.spare) < maxSpare {
		m.spare = append(m.spare, wake)
	}
	return timedOut
}

// SleepUntil waits on s for ready, until deadline at the latest, and reports whether it came.
func (m *Monitor) SleepUntil(s *Signal, deadline time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	timer := time.NewTimer(deadline - m.Now())
	defer timer.Stop()
	for !m.Sleep(s, nil, timer.C) && !ready() {
		continue
	}
	return ready()
}

// Pause lets go of the mutex until deadline, or until done is closed.
func (m *Monitor) Pause(deadline time.Duration, done <-chan struct{}) {
	if left := deadline - m.Now(); left > 0 {
		timer := time.NewTimer(left)
		defer timer.Stop()
		m.Sleep(new(Signal), done, timer.C)
	}
}
