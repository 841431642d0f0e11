package sqlpool

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	// suspicionLasts is how long after a sign of a failover the address may still move.
	suspicionLasts = 5 * time.Minute
	// successorMissed is how long a successor must go unseen before a primary
	// that it replaced is believed again, as after a failover that was undone.
	successorMissed = time.Minute
	// leftoversLast is how long after a move the connections that were in use
	// then, and so lead to the old primary, are expected back in the pool.
	leftoversLast = time.Minute
	// healthStale is the age at which a report of health is due again.
	healthStale = time.Second
)

// Sighting is a primary as one connection found it.
type Sighting struct {
	Server backend.ServerID
	// Dialed is when the server session began, by the local clock, or zero if
	// the server does not say.
	Dialed time.Time
	// Cluster, unless empty, is shared by a primary and its standbys. Generation
	// then grows with each promotion.
	Cluster    string
	Generation uint64
}

// Health is what changes on a primary when a failover begins.
type Health struct {
	Standbys int
	ReadOnly bool
}

// succession decides which primary is the current one, and whether it may be
// about to be replaced. It has no clock and does no I/O.
type succession struct {
	current Sighting
	seen    time.Time
	moved   time.Time // when current replaced another, or zero

	health         Health
	reported       time.Time // zero until health is known
	suspectedUntil time.Time
}

// admit reports whether s is on the current primary, once s has had its say.
func (o *succession) admit(s Sighting, now time.Time) bool {
	switch {
	case s.Server == o.current.Server:
		if s.Dialed.After(o.current.Dialed) {
			o.current.Dialed = s.Dialed
		}
		o.seen = now
	case o.current.Server == "":
		*o = succession{current: s, seen: now}
	case o.yieldsTo(s, now):
		*o = succession{current: s, seen: now, moved: now}
	default:
		return false
	}
	return true
}

// yieldsTo goes by promotions where it can, since an address may lead to both
// servers for a while. Otherwise the later connection shows where it leads.
func (o *succession) yieldsTo(s Sighting, now time.Time) bool {
	related := s.Cluster != "" && s.Cluster == o.current.Cluster
	switch {
	case related && s.Generation > o.current.Generation:
		return true
	case related && s.Generation < o.current.Generation && now.Sub(o.seen) < successorMissed:
		return false
	}
	return s.Dialed.After(o.current.Dialed)
}

func (o *succession) report(server backend.ServerID, h Health, now time.Time) {
	if server != o.current.Server {
		return
	}
	if !o.reported.IsZero() && (h.Standbys < o.health.Standbys || h.ReadOnly && !o.health.ReadOnly) {
		o.suspectedUntil = now.Add(suspicionLasts)
	}
	o.health, o.reported, o.seen = h, now, now
}

func (o *succession) suspected(now time.Time) bool { return now.Before(o.suspectedUntil) }

func (o *succession) justMoved(now time.Time) bool { return now.Before(o.moved.Add(leftoversLast)) }

func (o *succession) healthDue(now time.Time) bool { return now.Sub(o.reported) >= healthStale }
