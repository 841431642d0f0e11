package mux

import "time"

const (
	// A link with nothing to do is kept only for a stream: streamCalls calls
	// within streamWindow. Otherwise it would hold up a pooler for nothing.
	streamCalls  = 16
	streamWindow = 500 * time.Millisecond

	// A process is polite for between one and two politeFor; see manners. Its pause
	// after a wait in vain doubles between these bounds.
	politeFor                      = 4 * time.Second
	minPolitePause, maxPolitePause = 500 * time.Millisecond, 30 * time.Second

	// loneSlice is the wait of a Mux's only link, which new work must sit out. It
	// is as long as the link took to connect, if that was longer.
	loneSlice = 20 * time.Millisecond

	// A look at more keys than maxPleaLooks leaves out their pleas. With so
	// many, no key has the same processes in its queue for long.
	maxPleaLooks = 64
	// maxPleas keeps pleas within a connection's share of the server's lock table.
	maxPleas = 32

	// Up to maxAside unused keys are kept, for at most sweepEvery.
	maxAside   = 4096
	sweepEvery = 250 * time.Millisecond

	// hurriedWithin is a deadline too near for a call to let its key rest.
	hurriedWithin = 250 * time.Millisecond

	// spreadAfter is how often, between two heartbeats, work must find every
	// link busy before another is opened for speed alone.
	spreadAfter = 32
	// nearby is a round trip that is mostly computing, not travel.
	nearby = 200 * time.Microsecond

	// After a batch, its callers get up to maxYields turns of the scheduler and
	// maxGather to join the next one, which would otherwise split in two.
	maxYields = 4
	maxGather = 30 * time.Microsecond

	// stalledAfter is how long a link may be connecting, or on one call, before
	// its work is offered to another. It may have met a dead connection.
	stalledAfter = 750 * time.Millisecond
	// reuseWithin is how long work waits for a connection that is on its way
	// back to the pool, rather than have the pool open another.
	reuseWithin = 100 * time.Millisecond

	// outageBeyondGrace is how much longer than the grace waiting calls outlast
	// refused connections. By then a holder that died with them has stopped.
	outageBeyondGrace = time.Second

	// maxRestarts bounds how often a request starts again because a session
	// ended under the part that it already had.
	maxRestarts = 3
)
