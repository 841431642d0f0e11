// Package monitor is the one mutex and the one clock that a Locker's engine
// shares, with the ways to sleep while holding that mutex.
package monitor

import (
	"sync"
	"time"
)

// maxSpare bounds the sleepers that are kept, so that a burst's memory is given back.
const maxSpare = 1024

// Monitor is a mutex and a monotonic clock. Except for Lock, Now and After, its
// methods are called with the mutex held.
type Monitor struct {
	mu    sync.Mutex
	epoch time.Time

	first, last *sleeper // those that have been notified, for Unlock to wake
	spare       []*sleeper
}

// sleeper is one call of Sleep.
type sleeper struct {
	monitor *Monitor
	wake    chan struct{} // buffered, and sent to at most once
	next    *sleeper
}

// New returns a Monitor whose clock never reads zero, so that zero can mean "not set".
func New() *Monitor { return &Monitor{epoch: time.Now().Add(-time.Second)} }

// Lock takes the mutex.
func (m *Monitor) Lock() { m.mu.Lock() }

// Unlock lets go of the mutex, and then wakes those that were notified. Woken
// any sooner, they would find it taken and go back to sleep.
func (m *Monitor) Unlock() {
	notified := m.first
	m.first, m.last = nil, nil
	m.mu.Unlock()
	for notified != nil {
		s := notified
		notified, s.next = s.next, nil
		s.wake <- struct{}{}
	}
}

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
	sleeper *sleeper // nil unless it has one that has not been notified
}

// Notify has the sleeper woken, if there is one. The mutex must be held.
func (s *Signal) Notify() {
	if s.sleeper == nil {
		return
	}
	m := s.sleeper.monitor
	if m.first == nil {
		m.first = s.sleeper
	} else {
		m.last.next = s.sleeper
	}
	m.last, s.sleeper = s.sleeper, nil
}

// Sleep lets go of the mutex until s is notified, done is closed or timeout
// fires. The caller checks its own condition afterwards.
func (m *Monitor) Sleep(s *Signal, done <-chan struct{}, timeout <-chan time.Time) (timedOut bool) {
	var self *sleeper
	if last := len(m.spare) - 1; last >= 0 {
		self, m.spare = m.spare[last], m.spare[:last]
	} else {
		self = &sleeper{monitor: m, wake: make(chan struct{}, 1)}
	}
	s.sleeper = self
	m.Unlock()
	woken := true
	if done == nil && timeout == nil {
		<-self.wake
	} else {
		select {
		case <-self.wake:
		case <-done:
			woken = false
		case <-timeout:
			woken, timedOut = false, true
		}
	}
	m.Lock()
	if !woken && s.sleeper == nil {
		<-self.wake // the notifier has let go of the mutex, so this is on its way
	}
	if s.sleeper = nil; len(m.spare) < maxSpare {
		m.spare = append(m.spare, self)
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
