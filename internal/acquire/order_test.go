package acquire

import (
	"errors"
	"testing"

	"github.com/lockkit/lockkit/backend"
)

// countingTaker finds every period-th lock busy.
type countingTaker struct {
	t                   *testing.T
	period              int
	held, asked, rounds int
}

func (c *countingTaker) Try(from, to int) (int, error) {
	c.rounds++
	c.asked += to - from
	for c.at(from); c.held < to && (c.held+1)%c.period != 0; {
		c.held++
	}
	return c.held, nil
}

func (c *countingTaker) WaitFor(i int) error {
	c.at(i)
	c.held++
	return nil
}

func (c *countingTaker) at(i int) {
	if i != c.held {
		c.t.Fatalf("asked for lock %d while holding the first %d", i, c.held)
	}
}

func TestTakingInOrderIsLinearHoweverManyLocksAreBusy(t *testing.T) {
	const n = 1000
	for _, period := range []int{1, 7, 100, n + 1} {
		c := &countingTaker{t: t, period: period}
		if _, err := InOrder(c, n, true); err != nil || c.held != n || c.asked > (minRun+1)*n {
			t.Errorf("one in %d busy: holds %d after asking for %d, error %v", period, c.held, c.asked, err)
		}
		if period > n && c.rounds != 1 {
			t.Errorf("with none busy it took %d rounds", c.rounds)
		}
	}
}

func TestATryNamesTheFirstBusyLock(t *testing.T) {
	culprit, err := InOrder(&countingTaker{t: t, period: 3}, 10, false)
	if culprit != 2 || !errors.Is(err, backend.ErrBusy) {
		t.Errorf("got lock %d and %v", culprit, err)
	}
}
