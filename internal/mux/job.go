package mux

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

type jobKind uint8

const (
	noJob jobKind = iota
	batchJob
	waitJob
	renewJob
	probeJob
	errandJob
)

// job is the one thing that a link has on the wire. Its slices are reused.
type job struct {
	kind, last  jobKind // last skips heartbeats
	renewedLast bool
	seq         uint64
	began       time.Duration

	// Who is waiting for the answer. Retiring the link answers them instead.
	freed, tried, probed []*key
	confirms             []*Hold
	confirmsSince        time.Duration
	errand               *errand

	// The question and the answer, which the goroutine uses without m.mu.
	release, try []backend.Lock
	granted      []bool
	probe        []keys.Key
	entries      []backend.Entry
	wait         *serverWait
	run          func(*link) error
	err          error
}

// take picks l's next job, and reports whether there is one.
func (l *link) take(now time.Duration) bool {
	m, j := l.m, &l.job
	serves := l.session == nil && m.hasWork() && m.serves(l)
	// Where a round trip outlasts a heartbeat one is always due, so work goes between them.
	overdue := j.renewedLast && (serves || len(l.releases)+len(l.confirms)+len(l.errands) > 0)
	// Batches and the rest take turns, so that neither starves.
	switch {
	case l.wait != nil:
		j.kind, j.wait = waitJob, l.wait
		l.wait.began = now
		l.renewed = now // a wait begins with a commit
	case now >= l.renewed+m.terms.heartbeat && !overdue:
		if l.session == nil && l.free() && !serves && now >= l.used+idleAfter && !m.escorting() {
			m.retire(l, nil)
			return false
		}
		j.kind, l.renewed = renewJob, now
	case j.last != batchJob && l.takeBatch(serves):
		j.kind = batchJob
	case len(l.errands) > 0:
		j.kind, j.errand = errandJob, shift(&l.errands)
	case serves && len(m.errands) > 0:
		j.kind, j.errand = errandJob, shift(&m.errands)
	case serves && len(m.probes) > 0:
		j.kind = probeJob
		j.probed, m.probes = m.probes, j.probed
		for _, k := range j.probed {
			j.probe = append(j.probe, k.id)
		}
	case l.takeBatch(serves):
		j.kind = batchJob
	}
	if j.errand != nil {
		j.run = j.errand.run
	}
	if j.kind != noJob {
		j.seq, j.began = m.nextSeq(), now
	}
	m.dispatch() // what l left is for another link
	return j.kind != noJob
}

// takeBatch gathers l's releases and, if it serves, every queued try.
func (l *link) takeBatch(serves bool) bool {
	m, j := l.m, &l.job
	for _, k := range l.releases {
		if k.listed = false; k.holders > 0 {
			continue // a successor came in time
		}
		j.freed, j.release = append(j.freed, k), append(j.release, k.lock())
		k.phase, k.link = freeing, nil
		// The server grants its own queue as it releases, so asking again in
		// the same breath goes ahead of nobody.
		if c := k.contention; c != nil && c.moving {
			c.moving = false
		} else if k.queue.head != nil {
			j.addTry(k)
		}
	}
	l.releases = emptied(l.releases)
	j.confirms, l.confirms, j.confirmsSince = l.confirms, j.confirms, l.confirmsSince

	if serves {
		for _, k := range m.tries {
			if m.reserve(k); k.queue.head == nil {
				m.reset(k)
			} else {
				j.addTry(k)
			}
		}
		m.tries = emptied(m.tries)
	}
	j.granted = slices.Grow(j.granted[:0], len(j.try))[:len(j.try)]
	return len(j.release)+len(j.try)+len(j.confirms) > 0
}

func (j *job) addTry(k *key) {
	k.phase, k.mode = trying, k.queue.head.lock.Mode
	j.tried, j.try = append(j.tried, k), append(j.try, k.lock())
}

// reserve counts k against the quota, or refuses the claims that do not fit.
// It waits until now because only a session can tell the default limit.
func (m *Mux) reserve(k *key) {
	for c := k.queue.head; c != nil && !k.reserved; c = k.queue.head {
		err := m.quota.fits(c.hold.size)
		if err == nil {
			err = m.quota.reserve(1)
		}
		if k.reserved = err == nil; !k.reserved {
			c.refuse(err)
		}
	}
}

// perform makes the job's calls, without m.mu.
func (l *link) perform() {
	switch j := &l.job; j.kind {
	case batchJob:
		j.err = l.apply(j.release, j.try, j.granted)
	case waitJob:
		j.err = l.waitOnServer(j.wait)
	case renewJob:
		j.err = l.renew()
	case probeJob:
		j.entries, j.err = l.inspect(j.probe)
	case errandJob:
		j.err = j.run(l)
	case noJob:
	}
}

// finish hands out the job's answer, and returns how many callers it concerned.
func (l *link) finish(now time.Duration) (callers int) {
	m, j := l.m, &l.job
	switch {
	case l.failure != nil:
		m.retire(l, l.failure)
	case !l.trusted(now):
		m.retire(l, m.silence())
	}
	if l.state != ready {
		return 0
	}
	kind := j.kind
	j.kind, j.renewedLast, l.stalled = noJob, kind == renewJob, false
	if kind != renewJob {
		j.last, l.used = kind, now
	}
	switch kind {
	case batchJob:
		callers = len(j.tried) + len(j.confirms)
		m.pool.roundTrip = min(m.pool.roundTrip, now-j.began)
		l.finishBatch(now)
	case waitJob:
		callers = 2 // enough to yield: a winner goes before the heartbeat that follows
		m.finishWait(l, now)
	case probeJob:
		callers = len(j.probed)
		m.finishProbe(j, now)
	case errandJob:
		j.errand.finish(j.err)
	case renewJob, noJob:
	}
	j.clear()
	m.assignWaits(now)
	m.progress.notify()
	return callers
}

func (l *link) finishBatch(now time.Duration) {
	m, j := l.m, &l.job
	l.held -= len(j.freed)
	for _, k := range j.freed {
		if k.phase == freeing {
			m.reset(k)
		}
	}
	// Grants go first: a link that holds nothing may be given a wait.
	for i, k := range j.tried {
		if j.err == nil && j.granted[i] {
			m.won(k, l, now)
		}
	}
	for i, k := range j.tried {
		switch {
		case j.err != nil:
			k.queue.fail(j.seq, j.err)
			m.reset(k)
		case !j.granted[i]:
			m.denied(k, j.seq, now)
		}
	}
	for _, h := range j.confirms {
		h.settle(nil)
	}
}

func (j *job) clear() {
	j.forgetCallers()
	j.release, j.try, j.probe = j.release[:0], j.try[:0], j.probe[:0]
	j.entries, j.wait, j.run, j.err = nil, nil, nil, nil
}

func (j *job) forgetCallers() {
	j.freed, j.tried, j.probed = emptied(j.freed), emptied(j.tried), emptied(j.probed)
	j.confirms, j.errand = emptied(j.confirms), nil
}
