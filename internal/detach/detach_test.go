package detach

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckCallsAreLeftBehindAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = time.Second
		var started atomic.Int32
		p, network := NewPool(2, timeout), make(chan struct{})
		ask := func(context.Context) (int, error) {
			started.Add(1)
			<-network
			return 7, nil
		}
		for range 1000 {
			began := time.Now()
			if _, err := Run(t.Context(), p, ask); !errors.Is(err, ErrNoAnswer) || time.Since(began) > timeout {
				t.Fatalf("got %v after %v", err, time.Since(began))
			}
			time.Sleep(timeout)
		}
		if n := started.Load(); n > 25 {
			t.Errorf("%d goroutines were left in the driver", n)
		}
		close(network)
		synctest.Wait()
		if got, err := Run(t.Context(), p, ask); got != 7 || err != nil {
			t.Errorf("once the network is back: %v, %v", got, err)
		}
	})
}
