//go:build unix

package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	slots           = 4
	slotProcesses   = 3
	callersPerChild = 20
)

func init() { testenv.Role("slot callers", playSlotCallers) }

// playSlotCallers prints each caller's slot and span. The first to get a slot
// keep it until the input ends.
func playSlotCallers(args []string) error {
	c, err := childClient(args)
	if err != nil {
		return err
	}
	proceed := make(chan struct{})
	var callers errgroup.Group
	for range callersPerChild {
		callers.Go(func() error {
			return c.Do(context.Background(), advisory.Slot("exports", slots), func(ctx context.Context) error {
				began := machineTime()
				slot, ok := advisory.SlotOf(ctx)
				if !ok {
					return errors.New("the holder has no slot")
				}
				<-proceed
				time.Sleep(20 * time.Millisecond)
				_, err := fmt.Println(slot, began, machineTime())
				return err
			})
		})
	}
	fmt.Println("calling")
	_, err = io.Copy(io.Discard, os.Stdin)
	close(proceed)
	return errors.Join(err, callers.Wait())
}

func TestCallersInSeveralProcessesFillEverySlotAndNoMore(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		var children []*testenv.Child
		for range slotProcesses {
			child := testenv.StartChild(s.T, "slot callers", s.driver, s.dsn, defaultLease.String())
			children = append(children, child)
		}
		for _, child := range children {
			child.Expect("calling")
		}
		s.eventually("every slot to be taken", func() bool {
			return len(slices.DeleteFunc(s.locks(), func(l testenv.AdvisoryLock) bool { return !l.Granted })) >= slots
		})
		time.Sleep(heartbeat) // a fifth holder's chance

		type step struct{ at, slot, change int64 }
		var steps []step
		for _, child := range children {
			child.CloseInput()
		}
		for _, child := range children {
			for range callersPerChild {
				var slot, began, ended int64
				_, err := fmt.Sscan(child.ReadLine(), &slot, &began, &ended)
				s.must(err)
				steps = append(steps, step{began, slot, +1}, step{ended, slot, -1})
			}
			s.must(child.Wait())
		}

		slices.SortFunc(steps, func(a, b step) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.change, b.change)) })
		var inside, most int64
		inSlot := make(map[int64]int64)
		for _, step := range steps {
			inside += step.change
			most = max(most, inside)
			if inSlot[step.slot] += step.change; inSlot[step.slot] > 1 {
				s.Errorf("slot %d had two holders", step.slot)
			}
		}
		if most != slots || len(inSlot) != slots {
			s.Errorf("at most %d callers ran at once, in %d slots; want %d", most, len(inSlot), slots)
		}
	})
}
