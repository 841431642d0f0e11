package mysqlbackend

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

func TestEntries(t *testing.T) {
	const hidden, writer, reader = 1, 2, 3
	sessions := map[int]session{
		writer: {wait: waitTag{mode: backend.Exclusive, since: 5}},
		reader: {wait: waitTag{mode: backend.Shared, since: 5}},
	}
	for _, c := range []struct {
		name    string
		use     use
		waiters []int
		want    string
	}{
		{"a writer", use{gate: hidden}, nil, "1 exclusive true"},
		{"both modes", use{gate: hidden, readers: []int{hidden}}, nil, "1 exclusive true, 1 shared true"},
		{"a hidden writer behind a reader", use{gate: hidden, readers: []int{9}}, nil, "1 exclusive false, 9 shared true"},
		{"an upgrade", use{gate: writer, readers: []int{writer, 9}}, []int{writer}, "2 exclusive false, 2 shared true, 9 shared true"},
		{"a reader too many", use{gate: reader, readers: []int{9}}, []int{reader}, "3 shared false, 9 shared true"},
		{"a reader that has let go and waits again", use{readers: []int{reader}}, []int{reader}, "3 shared false"},
	} {
		var got []string
		for _, e := range c.use.entries(c.waiters, sessions, 7) {
			got = append(got, fmt.Sprint(e.PID, e.Mode, e.Granted))
			if e.Granted != e.WaitingSince.IsZero() {
				t.Errorf("%s: %+v has the wrong WaitingSince", c.name, e)
			}
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestWaitTagReadsBack(t *testing.T) {
	tag := waitTag{stem: "lk:0123456789ab:-2147483648,-2147483648", mode: backend.Shared, since: 1798891200000000}
	if got := parseWaitTag(waitSQL(mariaDB, tag, time.Second, "1")); got != tag {
		t.Errorf("got %+v, want %+v", got, tag)
	}
	if got := parseWaitTag("/* waits for nothing */ SELECT GET_LOCK('x', 1)"); got != (waitTag{}) {
		t.Errorf("another statement has the tag %+v", got)
	}
}

func TestMarksLagWhileASessionMayBeDying(t *testing.T) {
	var s sightings
	start := time.Unix(1e9, 0)
	for _, look := range []struct {
		after     time.Duration
		pid       int
		now, want mark
	}{
		{0, 1, newMark("a", 5), newMark("a", 5)},
		{time.Second, 1, newMark("a", 6), newMark("a", 5)},
		{time.Second, 2, newMark("a", 6), newMark("a", 6)},
		{dyingTime, 1, newMark("a", 7), newMark("a", 5)},
		{time.Second + dyingTime, 1, newMark("a", 8), newMark("a", 6)},
		{time.Second + 2*dyingTime, 1, newMark("a", 8), newMark("a", 8)},
		{time.Second + 2*dyingTime, 1, newMark("b", 0), newMark("b", 0)},
		{time.Hour, 3, newMark("b", 1), newMark("b", 1)},
	} {
		entries := []backend.Entry{{PID: look.pid}}
		s.mark(entries, look.now, start.Add(look.after))
		if got := mark(entries[0].Mark); got != look.want {
			t.Errorf("session %d after %v has the mark %x, want %x", look.pid, look.after, got, look.want)
		}
	}
	if len(s.byPID) != 1 {
		t.Errorf("%d sessions are remembered, want only the last", len(s.byPID))
	}
}
