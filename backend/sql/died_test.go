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
		{"at work", pinned, sighting{mark: same, listed: true, living: true}, fateReleased, fateReleased},
		{"its pid reused", pinned, sighting{mark: mark{session: 8}, listed: true, living: true}, fateDied, fateDied},
		{"reset by a pooler", plain, sighting{mark: same, listed: true, living: true, discarded: true}, fateDied, fateDied},
		{"no sign of life", pinned, sighting{mark: same, listed: true}, fateUnknown, fateDied},
		{"another role's", plain, sighting{mark: same, listed: true, hidden: true}, fateUnknown, fateReleased},
		{"gone with no rollback", pinned, sighting{mark: mark{rollbacks: 3}}, fateReleased, fateReleased},
		{"gone after a rollback", pinned, sighting{mark: mark{rollbacks: 4}}, fateDied, fateDied},
		{"gone, and never pinned", plain, sighting{mark: mark{rollbacks: 3}}, fateDied, fateDied},
		{"gone, where nothing counts", plain, sighting{}, fateDied, fateDied},
	} {
		if first, last := c.now.fateOf(c.seen, false), c.now.fateOf(c.seen, true); first != c.first || last != c.last {
			t.Errorf("%s: fates %d and at last %d, want %d and %d", c.name, first, last, c.first, c.last)
		}
	}
}
