package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockkit/lockkit/backend"
)

// state is all that can be seen of a world.
type state struct {
	outcomes [allActors]string
	entries  []entry
	held     bool // of the first key
}

// entry is a backend.Entry with its actor in place of a pid.
type entry struct {
	actor int
	backend.Lock
	granted bool
}

func (e entry) String() string {
	return fmt.Sprintf("%d:%v:%v:%s", e.actor, e.Key, e.Mode, map[bool]string{true: "holds", false: "waits"}[e.granted])
}

func (s state) String() string {
	return fmt.Sprintf("outcomes %q, table %v, held %t", s.outcomes, s.entries, s.held)
}

// outcome leaves out what differs between drivers: the wording of an error.
func outcome(granted []bool, err error) string {
	if err == nil {
		return fmt.Sprint("ok ", granted)
	}
	for _, known := range []error{backend.ErrLost, backend.ErrDeadlock, backend.ErrIsolation} {
		if errors.Is(err, known) {
			return fmt.Sprintf("%.10s", known)
		}
	}
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return "unexpected: " + err.Error()
}

func (w *world) outcomes() (all [allActors]string) {
	for i := range w.actors {
		all[i], _ = w.actors[i].result.Load().(string)
	}
	return all
}

func (w *world) observe() (s state, err error) {
	s.outcomes = w.outcomes()
	entries, err := w.Inspect(context.Background(), scriptKeys)
	if err != nil {
		return s, err
	}
	for _, e := range entries {
		s.entries = append(s.entries, entry{w.actorOf(e.PID), backend.Lock{Key: e.Key, Mode: e.Mode}, e.Granted})
	}
	slices.SortFunc(s.entries, func(a, b entry) int { return strings.Compare(a.String(), b.String()) })
	s.held, err = w.Held(context.Background(), scriptKeys[:1])
	return s, err
}

func (w *world) actorOf(pid int) int {
	for i := range w.actors {
		if w.actors[i].pid.Load() == int64(pid) {
			return i
		}
	}
	return -1
}
