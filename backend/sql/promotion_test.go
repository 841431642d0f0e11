package sqlbackend

import (
	"database/sql"
	"testing"
	"time"
)

func age(s float64) seconds { return seconds{sql.NullFloat64{Float64: s, Valid: true}} }

func TestPromotionAge(t *testing.T) {
	var never seconds
	redo := func(n int64) sql.NullInt64 { return sql.NullInt64{Int64: n, Valid: true} }
	for name, c := range map[string]struct {
		change func(*recovery)
		want   seconds
	}{
		"nothing is known":               {func(r *recovery) { *r = recovery{} }, never},
		"a clean start":                  {func(r *recovery) { r.replayed = false }, never},
		"the first timeline":             {func(r *recovery) { r.timeline, r.checkpointTimeline = 1, 1 }, never},
		"before the first checkpoint":    {func(r *recovery) { r.checkpointTimeline = 2 }, age(9)},
		"after the first checkpoint":     {func(r *recovery) { r.redoPastReplay = redo(48) }, age(19)},
		"the same, fed from an archive":  {func(r *recovery) { r.redoPastReplay, r.streamed = redo(48), false }, age(19)},
		"after a forced checkpoint":      {func(*recovery) {}, age(19)},
		"after writes and a checkpoint":  {func(r *recovery) { r.redoPastReplay = redo(50000) }, age(40)},
		"the same, with statistics":      {func(r *recovery) { r.walWriterAge = age(30) }, age(30)},
		"the control file is denied":     {func(r *recovery) { r.checkpointTimeline, r.redoPastReplay = 0, sql.NullInt64{} }, age(40)},
		"a crash recovery, or a restore": {func(r *recovery) { r.offlineCheckpoint, r.redoPastReplay = true, redo(0) }, never},
		"a checkpoint after that":        {func(r *recovery) { r.streamed, r.redoPastReplay, r.walWriterAge = false, redo(120), age(1) }, never},
	} {
		r := recovery{
			timeline: 3, replayed: true, streamed: true, lastReplayAge: age(40),
			checkpointTimeline: 3, redoPastReplay: redo(224), checkpointAge: age(20), controlFileAge: age(10),
		}
		if c.change(&r); r.promotionAge() != c.want {
			t.Errorf("%s: the age is %v, want %v", name, r.promotionAge(), c.want)
		}
	}
}

func TestAgeBecomesAMomentThatIsNotInTheFuture(t *testing.T) {
	now := time.Now()
	for s, want := range map[seconds]time.Time{{}: {}, age(1.5): now.Add(-1500 * time.Millisecond), age(0.2).rounded(): now} {
		if got := s.before(now); !got.Equal(want) {
			t.Errorf("%v before %v = %v, want %v", s, now, got, want)
		}
	}
}

func TestFactsKeepTheFirstDateOfAPromotion(t *testing.T) {
	now := time.Now()
	s := survey{at: now, server: "a", recovery: recovery{timeline: 2, replayed: true, streamed: true, lastReplayAge: age(60)}}
	if got := s.facts(&facts{server: "a", promoted: now}).promoted; !got.Equal(now) {
		t.Errorf("on the same server it became %v", got)
	}
	if got := s.facts(&facts{server: "b", promoted: now}).promoted; !got.Equal(now.Add(-time.Minute)) {
		t.Errorf("on another server it is %v", got)
	}
}

func TestTimelineOf(t *testing.T) {
	for file, want := range map[string]uint64{"0000001A00000002000000FF": 26, "": 0} {
		if got := timelineOf(file); got != want {
			t.Errorf("timelineOf(%q) = %d, want %d", file, got, want)
		}
	}
}
