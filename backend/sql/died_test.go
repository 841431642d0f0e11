package sqlbackend

import "testing"

func TestMarkSurvivesPacking(t *testing.T) {
	for _, m := range []mark{{}, {-1, 0}, {0, -1}, {-1 << 31, 1<<31 - 1}} {
		if got := unpackMark(m.pack()); got != m {
			t.Errorf("%+v came back as %+v", m, got)
		}
	}
}

func TestFateOfASession(t *testing.T) {
	pinned, plain, same := mark{session: 7, rollbacks: 3}, mark{session: 7}, mark{session: 7}
	for _, c := range []struct {
		name        string
		seen        mark
		now         sighting
		first, last fate
	}{
		{"at work", pinned, sighting{mark: same, listed: true, activity: serving}, fateReleased, fateReleased},
		{"its pid reused", pinned, sighting{mark: mark{session: 8}, listed: true, activity: serving}, fateDied, fateDied},
		{"reset by a pooler", plain, sighting{mark: same, listed: true, activity: serving, discarded: true}, fateDied, fateDied},
		{"no sign of life", pinned, sighting{mark: same, listed: true}, fateUnknown, fateDied},
		{"another role's", plain, sighting{mark: same, listed: true, hidden: true}, fateUnknown, fateReleased},
		{"gone with no rollback", pinned, sighting{mark: mark{rollbacks: 3}}, fateReleased, fateReleased},
		{"gone after a rollback", pinned, sighting{mark: mark{rollbacks: 4}}, fateDied, fateDied},
		{"gone, and never pinned", plain, sighting{mark: mark{rollbacks: 3}}, fateDied, fateDied},
		{"gone, where nothing counts", plain, sighting{}, fateDied, fateDied},
	} {
		now := trail{}.after(c.now)
		if first, last := now.fateOf(c.seen, false), now.fateOf(c.seen, true); first != c.first || last != c.last {
			t.Errorf("%s: fates %d and at last %d, want %d and %d", c.name, first, last, c.first, c.last)
		}
	}
}

func TestOneLookAtATransactionProvesNoLife(t *testing.T) {
	seen := mark{session: 7}
	for _, c := range []struct {
		looks       []activity
		first, last fate
	}{
		{[]activity{inTransaction}, fateUnknown, fateReleased},
		{[]activity{inTransaction, inTransaction}, fateReleased, fateReleased},
		{[]activity{inTransaction, droppingSchema, inTransaction}, fateUnknown, fateDied},
		{[]activity{droppingSchema, ""}, fateUnknown, fateDied},
		{[]activity{droppingSchema, serving}, fateReleased, fateReleased},
	} {
		var now trail
		for _, a := range c.looks {
			now = now.after(sighting{mark: seen, listed: true, hidden: true, activity: a})
		}
		if first, last := now.fateOf(seen, false), now.fateOf(seen, true); first != c.first || last != c.last {
			t.Errorf("%q: fates %d and at last %d, want %d and %d", c.looks, first, last, c.first, c.last)
		}
	}
}
