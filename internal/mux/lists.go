package mux

import (
	"container/heap"
	"container/list"
	"time"

	"github.com/lockkit/lockkit/internal/keyqueue"
)

// workList is the keys that have wanted one thing since it was last taken.
// Some may have changed their minds.
type workList struct {
	keys, spare []*key
	want        keyqueue.Want
}

// add lists k for what it wants, and reports whether it is the first.
func (w *workList) add(k *key) (first bool) {
	if bit := uint8(1) << k.want; k.listed&bit == 0 {
		k.listed |= bit
		w.keys, w.want = append(w.keys, k), k.want
		return len(w.keys) == 1
	}
	return false
}

// take empties the list, and calls do for each key that still wants it. do may add keys.
func (w *workList) take(do func(*key)) {
	taken := w.keys
	w.keys, w.spare = w.spare, nil
	for _, k := range taken {
		if k.listed &^= 1 << w.want; k.want == w.want {
			do(k)
		}
	}
	w.spare = emptied(taken)
}

// emptied returns s with no elements and its storage kept for reuse.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// waitLine is the keys that want a link to wait on, oldest first. Those that
// change hands go first, since polling serves them worst.
type waitLine struct{ lively, steady list.List }

func (w *waitLine) len() int { return w.lively.Len() + w.steady.Len() }

// update puts k where it belongs, and reports whether it wants a link now. A
// key keeps its place while it polls.
func (w *waitLine) update(k *key) bool {
	line := k.line
	switch {
	case k.want == keyqueue.Wait && k.Contest().Steady():
		line = &w.steady
	case k.want == keyqueue.Wait:
		line = &w.lively
	case k.line != nil && (k.Contest() == nil || k.Phase() == keyqueue.Waiting || k.alarm != 0):
		// It has finished, has its link, or sleeps until a poll without asking for one.
		line = nil
	}
	if line != k.line {
		if k.line != nil {
			k.line.Remove(k.place)
		}
		if k.line, k.place = line, nil; line != nil {
			k.place = line.PushBack(k)
		}
	}
	return k.want == keyqueue.Wait
}

// ready yields the keys that want a link now, in turn.
func (w *waitLine) ready(yield func(*key) bool) {
	for _, line := range [...]*list.List{&w.lively, &w.steady} {
		for e := line.Front(); e != nil; e = e.Next() {
			if k := e.Value.(*key); k.want == keyqueue.Wait && !yield(k) {
				return
			}
		}
	}
}

// alarms is a heap of the keys that have asked to be woken, on one timer.
type alarms struct {
	keys  []*key
	timer *time.Timer
	rings time.Duration // or zero
}

func (a *alarms) Len() int           { return len(a.keys) }
func (a *alarms) Less(i, j int) bool { return a.keys[i].alarm < a.keys[j].alarm }

func (a *alarms) Swap(i, j int) {
	a.keys[i], a.keys[j] = a.keys[j], a.keys[i]
	a.keys[i].alarmIndex, a.keys[j].alarmIndex = i, j
}

func (a *alarms) Push(x any) {
	k := x.(*key)
	k.alarmIndex, a.keys = len(a.keys), append(a.keys, k)
}

func (a *alarms) Pop() any {
	last := len(a.keys) - 1
	k := a.keys[last]
	a.keys[last], a.keys = nil, a.keys[:last]
	return k
}

// set has t advance k at the given time, or not at all if that is zero.
func (a *alarms) set(t *table, k *key, at, now time.Duration) {
	if at == k.alarm {
		return
	}
	if k.alarm != 0 {
		heap.Remove(a, k.alarmIndex)
	}
	if k.alarm = at; at != 0 {
		heap.Push(a, k)
		a.arm(t, now)
	}
}

func (a *alarms) arm(t *table, now time.Duration) {
	if len(a.keys) == 0 || a.rings != 0 && a.rings <= a.keys[0].alarm {
		return
	}
	if a.rings = a.keys[0].alarm; a.timer != nil {
		a.timer.Reset(a.rings - now)
		return
	}
	a.timer = t.fleet.After(a.rings-now, func(now time.Duration) {
		for len(a.keys) > 0 && a.keys[0].alarm <= now {
			t.advance(a.keys[0], now)
		}
		a.rings = 0
		a.arm(t, now)
	})
}

func (a *alarms) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}
