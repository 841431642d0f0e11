package sqlpool

import (
	"testing"
	"time"
)

var epoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func TestWhichOfTwoPrimariesIsTheNewer(t *testing.T) {
	current := Sighting{Server: "a", Dialed: at(10), Cluster: "c", Generation: 2}
	for name, c := range map[string]struct {
		other Sighting
		now   time.Time
		wins  bool
	}{
		"its successor, on however old a connection": {Sighting{"b", at(1), "c", 3}, at(30), true},
		"its predecessor, on a new connection":       {Sighting{"b", at(30), "c", 1}, at(30), false},
		"its predecessor, long after it was seen":    {Sighting{"b", at(90), "c", 1}, at(90), true},
		"the same, on a stale connection":            {Sighting{"b", at(1), "c", 1}, at(90), false},
		"itself restarted":                           {Sighting{"b", at(30), "c", 2}, at(30), true},
		"another cluster, dialled later":             {Sighting{"b", at(30), "d", 1}, at(30), true},
		"another cluster, dialled earlier":           {Sighting{"b", at(1), "d", 9}, at(30), false},
		"a stranger on a connection of unknown age":  {Sighting{Server: "b"}, at(30), false},
	} {
		t.Run(name, func(t *testing.T) {
			var o succession
			if !o.admit(current, at(20)) {
				t.Fatal("the first primary was not admitted")
			}
			if got := o.admit(c.other, c.now); got != c.wins || (o.current.Server == "b") != c.wins {
				t.Errorf("admit = %v and the primary is %q, want %v", got, o.current.Server, c.wins)
			}
			if c.wins && o.admit(current, c.now) && c.other.Generation != 1 {
				t.Error("the replaced primary came back")
			}
		})
	}
}

func TestLatestDialCountsForTheCurrentPrimary(t *testing.T) {
	var o succession
	o.admit(Sighting{Server: "a", Dialed: at(1)}, at(1))
	o.admit(Sighting{Server: "a", Dialed: at(9)}, at(9))
	o.admit(Sighting{Server: "a"}, at(10))
	if o.admit(Sighting{Server: "b", Dialed: at(5)}, at(11)) {
		t.Error("an older connection ousted the primary")
	}
}

func TestHeartbeatsKeepAPredecessorOut(t *testing.T) {
	var o succession
	o.admit(Sighting{"new", at(0), "c", 2}, at(0))
	o.report("new", Health{}, at(1000))
	if o.admit(Sighting{"old", at(1001), "c", 1}, at(1001)) {
		t.Error("the old primary came back while the new one answers")
	}
}

func TestWhatRaisesSuspicion(t *testing.T) {
	for name, c := range map[string]struct {
		before, after Health
		suspected     bool
	}{
		"nothing":           {Health{Standbys: 1}, Health{Standbys: 1}, false},
		"a new standby":     {Health{Standbys: 1}, Health{Standbys: 2}, false},
		"a lost standby":    {Health{Standbys: 2}, Health{Standbys: 1}, true},
		"turning read-only": {Health{}, Health{ReadOnly: true}, true},
		"always read-only":  {Health{ReadOnly: true}, Health{ReadOnly: true}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var o succession
			o.admit(Sighting{Server: "a"}, at(0))
			o.report("a", c.before, at(0))
			o.report("another", Health{ReadOnly: true}, at(0))
			o.report("a", c.after, at(1))
			o.report("a", c.after, at(2))
			if got := o.suspected(at(60)); got != c.suspected {
				t.Errorf("suspected = %v, want %v", got, c.suspected)
			}
			if o.suspected(at(1).Add(suspicionLasts)) {
				t.Error("the suspicion does not end")
			}
		})
	}
}

func TestNewPrimaryStartsAfresh(t *testing.T) {
	var o succession
	o.admit(Sighting{Server: "a"}, at(0))
	o.report("a", Health{Standbys: 2}, at(0))
	o.report("a", Health{Standbys: 1}, at(1))
	if o.healthDue(at(1)) || !o.healthDue(at(2)) {
		t.Error("a report is not due after a second, and only then")
	}
	o.admit(Sighting{Server: "b", Dialed: at(1)}, at(1))
	if !o.healthDue(at(1)) {
		t.Error("no report is due from the new primary")
	}
	if o.report("b", Health{}, at(2)); o.suspected(at(2)) {
		t.Error("the new primary is suspected")
	}
}
