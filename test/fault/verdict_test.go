//go:build unix

package fault

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

// The terms that the chaos test runs under. The lease is the least there is, so that faults outlast it often.
const (
	chaosLease = time.Second
	// chaosTrust is the longest that a running holder can take to hear of a loss.
	chaosTrust = chaosLease * 4 / 5
	// timeAllowed is what the grace leaves to a holder that is told at its next heartbeat.
	timeAllowed = defaultGrace - 250*time.Millisecond
)

// effect is how a fault can cost a holder its lock.
type effect uint8

const (
	// sudden faults end sessions before their holders can know.
	sudden effect = iota
	// gradual faults let the lease run out, so a holder that is running knows first.
	gradual
	// fatal faults end the holder too.
	fatal
	// The others put a new primary in the place of one that is silent, or answers still.
	silentFailover
	switchover
)

// victims is a set of processes, one bit for each.
type victims uint8

const everyone = ^victims(0)

func (v victims) include(victim uint8) bool { return v&(1<<victim) != 0 }

// blow is an entry in the log of faults. A failover lasts until the old primary is shut down.
type blow struct {
	effect   effect
	from, to moment
	struck   victims
	// late are those whose address moved long after the promotion.
	late victims
	// moved is when the address of each group of the others first led to the new primary.
	moved map[victims]moment
}

// lagsAt reports whether the new primary's pause had ended by t, though the
// victim's address had moved less than a lease before.
func (b blow) lagsAt(t moment, victim uint8) bool {
	for group, moved := range b.moved {
		if group.include(victim) {
			return b.from+chaosLease <= t && t < moved+chaosLease
		}
	}
	return false
}

// allowance is how long a holder may take to stop once it is told, and the pause that gives it that time.
func (b blow) allowance() (allowed, pause time.Duration) {
	if b.effect == silentFailover || b.effect == switchover {
		return chaosLease - chaosTrust, chaosLease
	}
	return timeAllowed, defaultGrace
}

// overlapKind is one of the ways in which two holders can still meet.
type overlapKind string

const (
	frozen     overlapKind = "a frozen process"
	notYetSeen overlapKind = "a call that had not yet seen the holder"
	// Only session-level calls look at the holder, and only they pause.
	neverLooks   overlapKind = "a DoTx or DoConn, which never sees the holder"
	slowToStop   overlapKind = "work that took too long to stop"
	twoPrimaries overlapKind = "two primaries at once"
)

var overlapKinds = []overlapKind{notYetSeen, neverLooks, slowToStop, frozen, twoPrimaries}

// evidence is all that is known besides the spans.
type evidence struct {
	blows  []blow
	stalls []stall
}

// verdict is what one run's spans show.
type verdict struct {
	overlaps   map[overlapKind]int
	violations []string
}

// judge accepts an overlap only if the evidence shows it to be of a known kind,
// and a token that goes back only between two primaries.
func (e evidence) judge(spans []span) verdict {
	v := verdict{overlaps: make(map[overlapKind]int)}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Began, b.Began)) })
	var (
		running   []span
		lastToken span
	)
	for _, s := range spans {
		if s.Ended == 0 {
			if s.Ended = e.killOf(s); s.Ended == 0 {
				v.violations = append(v.violations, fmt.Sprintf("%+v never ended", s))
			}
		}
		if s.Misplaced && !e.splitDuring(s) {
			v.violations = append(v.violations, fmt.Sprintf("Guard refused the transaction of %+v, with one primary", s))
		}
		running = slices.DeleteFunc(running, func(r span) bool { return r.Key != s.Key || r.Ended <= s.Began })
		for _, r := range running {
			if r.Shared && s.Shared {
				continue
			}
			if kind := e.classify(r, s); kind != "" {
				v.overlaps[kind]++
			} else {
				v.violations = append(v.violations, fmt.Sprintf("%+v overlaps %+v", s, r))
			}
		}
		running = append(running, s)

		// A token proves that the lock lasted past Began, so Began orders those who have one.
		if s.Token != 0 {
			if lastToken.Key == s.Key && s.Token <= lastToken.Token && !e.splitBetween(lastToken, s) {
				v.violations = append(v.violations, fmt.Sprintf("the token of %+v is not above that of %+v", s, lastToken))
			}
			lastToken = s
		}
	}
	return v
}

// killOf returns the last moment at which the process of s surely ran, or zero if it was not killed.
func (e evidence) killOf(s span) moment {
	for _, b := range e.blows {
		if b.effect == fatal && b.struck.include(s.Victim) && b.to > s.Began {
			return max(b.from, s.Began)
		}
	}
	return 0
}

// classify returns "" for an overlap that nothing explains. Either span may be
// the stale one, since a process can stop between its grant and its callback.
func (e evidence) classify(earlier, later span) overlapKind {
	if e.splitBetween(earlier, later) {
		return twoPrimaries
	}
	return cmp.Or(e.explain(earlier, later), e.explain(later, earlier))
}

// splitBetween reports whether later began while two primaries answered, and
// one of the two had no way of leaving the old one.
func (e evidence) splitBetween(earlier, later span) bool {
	return slices.ContainsFunc(e.blows, func(b blow) bool {
		stays := func(s span) bool {
			return s.OnConnection || b.late.include(s.Victim) || b.lagsAt(later.Began, s.Victim)
		}
		return b.effect == switchover && b.from < later.Began && later.Began < b.to && (stays(earlier) || stays(later))
	})
}

func (e evidence) splitDuring(s span) bool {
	return slices.ContainsFunc(e.blows, func(b blow) bool { return b.effect == switchover && b.from < s.Ended && s.Began < b.to })
}

// explain says why next could begin while stale, which had lost the lock, still ran.
func (e evidence) explain(stale, next span) overlapKind {
	if stale.Confirmed {
		return ""
	}
	if e.wasFrozen(stale, next) {
		return frozen
	}
	forewarned := stale.Told != 0 && stale.Told <= next.Began
	for _, b := range e.causesOfLoss(stale) {
		died := b.from // at the earliest
		if b.effect != sudden {
			died = stale.Told
		}
		switch allowed, pause := b.allowance(); {
		case next.Began < b.from:
		case next.OnConnection && (forewarned || b.effect == sudden || b.effect == silentFailover):
			return neverLooks
		case !next.saw(stale, died) && (forewarned || b.effect == sudden):
			return notYetSeen
		case forewarned && stale.Ended-stale.Told > allowed && next.Began >= b.from+pause:
			return slowToStop
		}
	}
	return ""
}

// saw reports whether s was told to wait, by then, in a call that found holder at work.
func (s span) saw(holder span, by moment) bool {
	return holder.Began < s.Called && s.Waiting != 0 && s.Waiting < by
}

func (s span) slow() bool { return s.Told != 0 && s.Ended-s.Told > timeAllowed }

// wasFrozen reports whether, but for its stalls, stale would have stopped before
// next began, or if it is slow at least have been told.
func (e evidence) wasFrozen(stale, next span) bool {
	delayedPast := func(event moment) bool {
		var lost time.Duration
		for _, st := range e.stalls {
			if st.Victim == stale.Victim && st.From < event && st.To > max(stale.Called, next.Began-chaosLease) {
				lost += st.To - st.From
			}
		}
		return event-lost <= next.Began && next.Began < event
	}
	return delayedPast(stale.Ended) || stale.slow() && delayedPast(stale.Told)
}

// causesOfLoss returns the faults that s could have heard of when it did.
func (e evidence) causesOfLoss(s span) (causes []blow) {
	knew := cmp.Or(s.Told, s.Ended)
	for _, b := range e.blows {
		if b.effect != fatal && b.struck.include(s.Victim) && b.from < knew && knew < b.to+chaosTrust {
			causes = append(causes, b)
		}
	}
	if len(causes) == 0 && s.Told != 0 {
		// The holder gave up by itself, as it does when the server is too busy to answer.
		return []blow{{effect: gradual, from: s.Told, to: s.Told}}
	}
	return causes
}

func TestJudgeAcceptsOnlyOverlapsThatTheEvidenceExplains(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	// The faults strike at 2 s.
	var (
		holder = span{Called: 990 * ms, Began: 1000 * ms, Told: 2200 * ms, Ended: 2220 * ms}
		// These begin at once, and after the grace.
		hasty   = span{Victim: 1, Called: 1500 * ms, Waiting: 1510 * ms, Began: 2010 * ms, Ended: 2020 * ms, Confirmed: true}
		patient = span{Victim: 1, Called: 1500 * ms, Waiting: 1510 * ms, Began: 3010 * ms, Ended: 3020 * ms, Confirmed: true}
	)
	with := func(s span, change func(*span)) span {
		change(&s)
		return s
	}
	after := func(e effect, struck, late victims, to moment) evidence {
		return evidence{blows: []blow{{effect: e, from: 2000 * ms, to: to, struck: struck, late: late}}}
	}
	var (
		kill       = after(sudden, everyone, 0, 2005*ms)
		silence    = after(gradual, 1, 0, 4000*ms)
		promptMove = after(switchover, everyone, 0, 5000*ms)
		lateMove   = after(switchover, everyone, 1, 5000*ms)
		movedAt    = func(moved moment) evidence {
			e := after(switchover, everyone, 0, 5000*ms)
			e.blows[0].moved = map[victims]moment{everyone: moved}
			return e
		}

		try       = with(hasty, func(s *span) { s.Called, s.Waiting = 2008*ms, 0 })
		inTx      = with(hasty, func(s *span) { s.OnConnection = true })
		confirmed = with(holder, func(s *span) { s.Told, s.Confirmed = 0, true })
		stubborn  = with(holder, func(s *span) { s.Ended = 3500 * ms })
		lingering = with(holder, func(s *span) { s.Told, s.Ended = 2700*ms, 3100*ms })
		thawed    = with(holder, func(s *span) { s.Told, s.Ended = 4001*ms, 4020*ms })
		killed    = with(holder, func(s *span) { s.Told, s.Ended = 0, 0 })
		reader    = func(s *span) { s.Shared = true }
		misplaced = func(s *span) { s.Misplaced = true }
		token     = func(n int64) func(*span) { return func(s *span) { s.Token = n } }
		stalled   = func(victim uint8, from, to moment) evidence { return evidence{stalls: []stall{{from, to, victim}}} }
	)
	const fine, wrong overlapKind = "", "a violation"
	for name, c := range map[string]struct {
		evidence
		a, b span
		want overlapKind
	}{
		"holders in turn":                       {kill, holder, patient, fine},
		"readers together":                      {evidence{}, with(confirmed, reader), with(hasty, reader), fine},
		"other keys":                            {evidence{}, confirmed, with(hasty, func(s *span) { s.Key = 1 }), fine},
		"a reader in a write":                   {evidence{}, confirmed, with(hasty, reader), wrong},
		"a write in a read":                     {evidence{}, with(confirmed, reader), hasty, wrong},
		"two confirmed holders":                 {kill, confirmed, try, wrong},
		"a try after a kill":                    {kill, holder, try, notYetSeen},
		"a wait that began after a kill":        {kill, holder, with(hasty, func(s *span) { s.Waiting = 2002 * ms }), notYetSeen},
		"a wait behind an earlier holder":       {kill, holder, with(hasty, func(s *span) { s.Called, s.Waiting = 500*ms, 510*ms }), notYetSeen},
		"a try with no fault":                   {evidence{}, holder, try, wrong},
		"a try after a fault elsewhere":         {after(sudden, 2, 0, 2005*ms), holder, try, wrong},
		"a try before the fault":                {kill, holder, with(try, func(s *span) { s.Began = 1900 * ms }), wrong},
		"a holder that is told too late":        {kill, thawed, try, wrong},
		"a try before a silence is noticed":     {silence, holder, try, wrong},
		"a waiter that does not pause":          {kill, holder, hasty, wrong},
		"a transaction after a kill":            {kill, holder, inTx, neverLooks},
		"a transaction during a silence":        {silence, holder, inTx, wrong},
		"slow work":                             {kill, stubborn, patient, slowToStop},
		"slow work and no pause":                {kill, stubborn, hasty, wrong},
		"slow work and half a pause":            {kill, stubborn, with(patient, func(s *span) { s.Began = 2500 * ms }), wrong},
		"quick work that was told late":         {silence, with(holder, func(s *span) { s.Told, s.Ended = 3000*ms, 3015*ms }), patient, wrong},
		"a frozen holder":                       {stalled(0, 2000*ms, 4000*ms), thawed, patient, frozen},
		"one frozen before its callback":        {stalled(0, 995*ms, 3012*ms), with(thawed, func(s *span) { s.Began, s.Told, s.Ended = 3013*ms, 0, 3014*ms }), patient, frozen},
		"slow work that is told as it thaws":    {stalled(0, 2000*ms, 4002*ms), with(thawed, func(s *span) { s.Ended = 5300 * ms }), patient, frozen},
		"a frozen successor":                    {stalled(1, 2000*ms, 4000*ms), thawed, patient, wrong},
		"a stall too short to explain it":       {stalled(0, 2900*ms, 3100*ms), thawed, patient, wrong},
		"a stall long before":                   {stalled(0, 500*ms, 1900*ms), thawed, patient, wrong},
		"a late move":                           {lateMove, confirmed, try, twoPrimaries},
		"a prompt move":                         {promptMove, confirmed, try, wrong},
		"a move that lags":                      {movedAt(2600 * ms), thawed, patient, twoPrimaries},
		"a move that lags, and no pause":        {movedAt(2600 * ms), thawed, hasty, wrong},
		"a move that goes unseen for a lease":   {movedAt(2005 * ms), thawed, patient, wrong},
		"work that outlasts a fifth of a lease": {movedAt(2005 * ms), lingering, patient, slowToStop},
		"the same work within the grace":        {after(sudden, everyone, 0, 2005*ms), lingering, patient, wrong},
		"no pause after a promotion":            {promptMove, holder, try, wrong},
		"a transaction on the old primary":      {promptMove, with(confirmed, func(s *span) { s.OnConnection = true }), try, twoPrimaries},
		"a late move that is over":              {after(switchover, everyone, 1, 2005*ms), confirmed, try, wrong},
		"a holder that was killed first":        {after(fatal, 1, 0, 2005*ms), killed, hasty, fine},
		"a holder that was killed afterwards":   {after(fatal, 1, 0, 2005*ms), killed, with(try, func(s *span) { s.Began = 1900 * ms }), wrong},
		"a holder that never ends":              {evidence{}, killed, patient, wrong},
		"a Guard between two primaries":         {promptMove, holder, with(patient, misplaced), fine},
		"a Guard refused for nothing":           {kill, holder, with(patient, misplaced), wrong},
		"a token that rises":                    {kill, with(holder, token(1)), with(patient, token(2)), fine},
		"a token that repeats":                  {promptMove, with(holder, token(2)), with(patient, token(2)), wrong},
		"a token from the other primary":        {lateMove, with(holder, token(2)), with(patient, token(1)), fine},
	} {
		v := c.judge([]span{c.b, c.a})
		got := slices.Collect(maps.Keys(v.overlaps))
		for range v.violations {
			got = append(got, wrong)
		}
		if len(got) > 1 || cmp.Or(got...) != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
