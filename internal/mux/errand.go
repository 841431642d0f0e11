package mux

import "context"

// errand is a piece of work for a link's goroutine, outside the batches.
type errand struct {
	// run is called without m.mu. What it writes may be read once the errand
	// has finished without an error.
	run      func(*link) error
	seq      uint64
	urgent   bool // no wait may start ahead of it
	finished bool
	err      error
	signal   signal
}

func (e *errand) finish(err error) {
	if !e.finished {
		e.finished, e.err = true, err
		e.signal.notify()
	}
}

// submit gives run to whichever shared link is free next.
func (m *Mux) submit(run func(*link) error) *errand {
	e := &errand{run: run, seq: m.seq}
	m.errands = append(m.errands, e)
	m.dispatch()
	return e
}

// awaitErrand returns e's result, unless ctx or the Mux ends first.
func (m *Mux) awaitErrand(ctx context.Context, e *errand) error {
	for !e.finished {
		if err := ctx.Err(); err != nil {
			return err
		}
		if m.closed {
			return ErrLockerClosed
		}
		m.sleep(&e.signal, ctx.Done(), nil)
	}
	return e.err
}

// pendingErrands returns the errand that l is running and those that only it can run.
func (l *link) pendingErrands() []*errand {
	if l.job.errand == nil {
		return l.errands
	}
	return append([]*errand{l.job.errand}, l.errands...)
}

func shift(errands *[]*errand) *errand {
	first := (*errands)[0]
	(*errands)[0] = nil
	*errands = (*errands)[1:]
	return first
}
