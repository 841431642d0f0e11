package model

import (
	"fmt"
	"sync"

	"github.com/anishathalye/porcupine"
)

const clients, historyKeys = 6, 4

// claim is what one request wants of each key.
type claim [historyKeys]strength

type strength uint8

const (
	unwanted strength = iota
	reading
	writing
)

// An owner asks, is granted or refused, releases what it was granted, and leaves.
type eventKind string

const (
	asks     eventKind = "asks"
	granted  eventKind = "is granted"
	refused  eventKind = "is refused"
	gaveUp   eventKind = "gives up"
	releases eventKind = "releases"
	leaves   eventKind = "leaves"
)

type event struct {
	client int
	kind   eventKind
	claim  claim
}

// owners is the model's state.
type owners struct{ wants, holds [clients]claim }

// rwLock grants only what conflicts with no holder. It refuses only while
// another owner wants one of the keys, since a try also yields to waiters.
var rwLock = porcupine.Model{
	Init: func() any { return owners{} },
	Step: func(state, input, _ any) (bool, any) {
		o, e := state.(owners), input.(event)
		legal := true
		switch e.kind {
		case asks:
			o.wants[e.client] = e.claim
		case granted:
			legal = !meets(e, o.holds, writing)
			o.holds[e.client] = e.claim
		case refused:
			legal = meets(e, o.wants, reading)
		case releases:
			o.holds[e.client] = claim{}
		case leaves:
			o.wants[e.client] = claim{}
		}
		return legal, o
	},
}

// meets reports whether another client claims one of e's keys, with one of the
// two claims at least as strong as least.
func meets(e event, claims [clients]claim, least strength) bool {
	for client, other := range claims {
		for k, mine := range e.claim {
			if client != e.client && min(mine, other[k]) != unwanted && max(mine, other[k]) >= least {
				return true
			}
		}
	}
	return false
}

// history records events on a logical clock.
type history struct {
	mu     sync.Mutex
	clock  int64
	events []porcupine.Operation
	counts map[eventKind]int
}

func (h *history) now() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	return h.clock
}

// add records that e took effect at some moment between since and now.
func (h *history) add(since int64, e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	h.events = append(h.events, porcupine.Operation{ClientId: e.client, Input: e, Call: since, Return: h.clock})
	h.counts[e.kind]++
}

func (h *history) String() string {
	var lines []byte
	for _, op := range h.events {
		lines = fmt.Appendf(lines, "%d..%d %v\n", op.Call, op.Return, op.Input)
	}
	return string(lines)
}
