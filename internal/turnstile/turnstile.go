// Package turnstile lets a few callers at a time through, first come, first served.
package turnstile

import (
	"container/list"
	"sync"
	"time"
)

// Turnstiles has a turnstile for each value of K. The zero value is ready, and
// it is safe for concurrent use.
type Turnstiles[K comparable] struct {
	mu    sync.Mutex
	lines map[K]*line
}

type line struct {
	tickets  list.List     // of *Ticket, the admitted ones first
	next     *list.Element // the first that is not
	admitted int
	width    int

	lastServed time.Time
	briskRun   int // how many in a row were served within briskGap of the last
}

// A line is brisk once briskAfter callers in a row were each served within briskGap.
const (
	briskAfter = 16
	briskGap   = 20 * time.Millisecond
)

// Ticket is one caller's place.
type Ticket[K comparable] struct {
	from     *Turnstiles[K]
	key      K
	line     *line
	place    *list.Element // nil once it has left
	joined   time.Time
	admitted bool
	refused  bool
	moved    chan<- struct{}
}

// Join takes a place at key's turnstile, which admits width callers at a time.
// moved, which needs a buffer, is signalled when the Ticket is later admitted,
// and when it becomes the first.
func (t *Turnstiles[K]) Join(key K, width int, moved chan<- struct{}) *Ticket[K] {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines[key]
	if l == nil {
		if t.lines == nil {
			t.lines = make(map[K]*line)
		}
		l = new(line)
		t.lines[key] = l
	}
	ticket := &Ticket[K]{from: t, key: key, line: l, joined: time.Now()}
	if l.width, ticket.place = width, l.tickets.PushBack(ticket); l.next == nil {
		l.next = ticket.place
	}
	t.admit(l)
	ticket.moved = moved
	return ticket
}

func (t *Turnstiles[K]) admit(l *line) {
	for ; l.next != nil && l.admitted < l.width; l.next = l.next.Next() {
		ticket := l.next.Value.(*Ticket[K])
		ticket.admitted = true
		l.admitted++
		ticket.signal()
	}
}

func (t *Ticket[K]) signal() {
	select {
	case t.moved <- struct{}{}:
	default:
	}
}

// Position is where a Ticket stands.
type Position struct {
	Admitted, First bool
	// Refused says that another Ticket has told it to give up.
	Refused bool
	// Brisk says that many callers have just been served in quick succession.
	Brisk bool
	// Line is how many stand at the turnstile, admitted or not.
	Line int
}

// Position returns where t stands now. It must not have left.
func (t *Ticket[K]) Position() Position {
	t.from.mu.Lock()
	defer t.from.mu.Unlock()
	l := t.line
	return Position{
		Admitted: t.admitted, First: l.tickets.Front() == t.place, Refused: t.refused, Line: l.tickets.Len(),
		Brisk: l.briskRun >= briskAfter && time.Since(l.lastServed) < briskGap,
	}
}

// Served records that t has got what it was in line for. It does nothing to a nil Ticket.
func (t *Ticket[K]) Served() {
	if t == nil {
		return
	}
	t.from.mu.Lock()
	defer t.from.mu.Unlock()
	l, now := t.line, time.Now()
	if l.briskRun++; now.Sub(l.lastServed) >= briskGap {
		l.briskRun = 0
	}
	l.lastServed = now
}

// RefuseWaiting tells those that have waited at t's turnstile for d or longer to give up.
func (t *Ticket[K]) RefuseWaiting(d time.Duration) {
	t.from.mu.Lock()
	defer t.from.mu.Unlock()
	for e := t.line.next; e != nil; e = e.Next() {
		if waiting := e.Value.(*Ticket[K]); time.Since(waiting.joined) >= d {
			waiting.refused = true
			waiting.signal()
		}
	}
}

// Leave gives up t's place. It does nothing to a nil Ticket, or a second time.
func (t *Ticket[K]) Leave() {
	if t == nil {
		return
	}
	t.from.mu.Lock()
	defer t.from.mu.Unlock()
	l := t.line
	if t.place == nil {
		return
	}
	if t.admitted {
		l.admitted--
	} else if l.next == t.place {
		l.next = l.next.Next()
	}
	wasFirst := l.tickets.Front() == t.place
	l.tickets.Remove(t.place)
	t.place = nil
	switch first := l.tickets.Front(); {
	case first == nil:
		delete(t.from.lines, t.key)
	case wasFirst:
		first.Value.(*Ticket[K]).signal()
	}
	t.from.admit(l)
}
