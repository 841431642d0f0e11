package mux

import "time"

// maxSpares bounds each free list, so that a burst's memory is given back.
const maxSpares = 1024

// signal wakes the one goroutine that sleeps on it, if there is one.
type signal struct{ ch chan struct{} }

func (s *signal) notify() {
	if s.ch != nil {
		s.ch <- struct{}{} // never blocks: it is buffered, and sent to once
		s.ch = nil
	}
}

// sleep releases m.mu until s is notified, done is closed or timeout fires.
// The caller checks its own condition afterwards.
func (m *Mux) sleep(s *signal, done <-chan struct{}, timeout <-chan time.Time) (timedOut bool) {
	ch, ok := pop(&m.spareChans)
	if !ok {
		ch = make(chan struct{}, 1)
	}
	s.ch = ch
	m.mu.Unlock()
	notified := true
	if done == nil && timeout == nil {
		<-ch
	} else {
		select {
		case <-ch:
		case <-done:
			notified = false
		case <-timeout:
			notified, timedOut = false, true
		}
	}
	m.mu.Lock()
	if !notified && s.ch == nil {
		<-ch // the notice came too late to wake us
	}
	s.ch = nil
	pushSpare(&m.spareChans, ch)
	return timedOut
}

// sleepUntil waits for ready, at most for limit, and reports whether it came.
func (m *Mux) sleepUntil(s *signal, limit time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for !m.sleep(s, nil, timer.C) && !ready() {
		continue
	}
	return ready()
}

// unlocked runs f without m.mu, and has it again afterwards even if f panics.
func (m *Mux) unlocked(f func()) {
	m.mu.Unlock()
	defer m.mu.Lock()
	f()
}

func pop[T any](stack *[]T) (top T, ok bool) {
	last := len(*stack) - 1
	if last < 0 {
		return top, false
	}
	top, (*stack)[last] = (*stack)[last], top
	*stack = (*stack)[:last]
	return top, true
}

func pushSpare[T any](stack *[]T, spare T) {
	if len(*stack) < maxSpares {
		*stack = append(*stack, spare)
	}
}

// emptied returns s with no elements and its storage kept for reuse.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
