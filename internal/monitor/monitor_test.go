package monitor

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepersWakeOnlyOnceTheMutexIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, signals := New(), make([]Signal, 3)
		var awake atomic.Int32
		for i := range signals {
			go func() {
				m.Lock()
				defer m.Unlock()
				m.Sleep(&signals[i], nil, nil)
				awake.Add(1)
			}()
		}
		synctest.Wait()

		m.Lock()
		signals[0].Notify()
		signals[2].Notify()
		signals[2].Notify()
		synctest.Wait() // never returns if one of them is waiting for the mutex
		m.Unlock()
		synctest.Wait()
		if n := awake.Load(); n != 2 {
			t.Errorf("%d sleepers woke, want the 2 that were notified", n)
		}
		m.Lock()
		signals[1].Notify()
		m.Unlock()
	})
}

func TestNoticeThatComesTooLateWakesNoLaterSleeper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		for range 200 {
			var (
				signal Signal
				group  sync.WaitGroup
			)
			done := make(chan struct{})
			group.Go(func() {
				m.Lock()
				defer m.Unlock()
				m.Sleep(&signal, done, nil)
			})
			synctest.Wait()
			m.Lock()
			close(done)
			signal.Notify()
			m.Unlock()
			group.Wait()

			m.Lock()
			timedOut := m.Sleep(&signal, nil, time.After(time.Second))
			m.Unlock()
			if !timedOut {
				t.Fatal("a sleeper was woken by the notice for an earlier one")
			}
		}
	})
}
