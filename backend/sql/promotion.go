package sqlbackend

import (
	"database/sql"
	"time"
)

// seconds is an age by the server's clock, if it is known.
type seconds struct{ sql.NullFloat64 }

// before returns the moment that is s before now, and never after it, or zero.
func (s seconds) before(now time.Time) time.Time {
	if !s.Valid {
		return time.Time{}
	}
	return now.Add(-time.Duration(max(0, s.Float64) * float64(time.Second)))
}

// rounded allows for a time that the server keeps in whole seconds.
func (s seconds) rounded() seconds {
	s.Float64--
	return s
}

// promotionRecordBytes bounds the WAL between the end of replay and the first
// checkpoint, on a server with no writers: a promotion's own record, a page
// header, and a change of settings. It is less than one checkpoint record.
const promotionRecordBytes = 112

// quietBytes bounds the WAL of a few checkpoints with no writes between them.
// Such a server makes none on a timer, so one of those was forced, as failover
// tools do just after a promotion. If it came much later it costs a needless pause.
const quietBytes = 1024

// recovery is the evidence of how a primary's run began. No function says when
// a server was promoted, and the start time is that of the standby.
type recovery struct {
	timeline           uint64 // zero if unknown
	replayed, streamed bool
	// lastReplayAge is that of the last transaction replayed, or of the run.
	lastReplayAge seconds
	walWriterAge  seconds

	// The control file, unless checkpointTimeline is zero.
	checkpointTimeline uint64
	offlineCheckpoint  bool // made with no sessions, as at the end of a crash recovery or a restore
	redoPastReplay     sql.NullInt64
	checkpointAge      seconds
	controlFileAge     seconds
}

// promotionAge is unknown unless the server was promoted during this run.
func (r recovery) promotionAge() seconds {
	switch {
	case !r.replayed, r.timeline <= 1:
		return seconds{}
	case r.checkpointTimeline == 0:
	case r.checkpointTimeline != r.timeline: // the first checkpoint is unfinished
		return r.controlFileAge.rounded()
	case r.offlineCheckpoint:
		return seconds{}
	case r.redoPastReplay.Int64 < promotionRecordBytes: // the first checkpoint, which began at once
		return r.checkpointAge.rounded()
	}
	// Later checkpoints have replaced that evidence.
	switch {
	case !r.streamed:
		return seconds{}
	case r.walWriterAge.Valid:
		return r.walWriterAge
	case r.checkpointTimeline != 0 && r.redoPastReplay.Int64 < quietBytes:
		return r.checkpointAge.rounded() // the promotion was no later
	}
	return r.lastReplayAge // the promotion was no earlier
}
