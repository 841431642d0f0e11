package mysqlbackend

import (
	"context"
	"database/sql"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// maxRepairs is generous: giving up costs every owner on the session its locks.
const maxRepairs = 50

// holder takes and frees locks on one connection, and knows which it has. An
// error that matches ErrLost means that it no longer knows.
type holder struct {
	conn *sql.Conn
	site *site
	// held has the name that stands for each lock.
	held map[backend.Lock]part
}

func newHolder(conn *sql.Conn, s *site) holder {
	return holder{conn: conn, site: s, held: make(map[backend.Lock]part)}
}

// A step is an action on one lock.
type step struct {
	action action
	lock   backend.Lock
	target part // of a release
}

func (s step) literalSQL(n names) string {
	return s.action.expression(n.literals(s.lock.Key), s.target)
}

func otherMode(l backend.Lock) backend.Lock {
	if l.Mode == backend.Shared {
		return backend.Lock{Key: l.Key, Mode: backend.Exclusive}
	}
	return backend.Lock{Key: l.Key, Mode: backend.Shared}
}

func (h *holder) holds(l backend.Lock) bool {
	_, ok := h.held[l]
	return ok
}

// plan appends the steps of a batch to steps, and forgets the locks that it frees.
func (h *holder) plan(steps []step, free, try []backend.Lock) []step {
	for _, l := range free {
		steps = append(steps, step{action: release, lock: l, target: h.held[l]})
		delete(h.held, l)
	}
	var reading map[keys.Key]bool // in this batch
	for _, l := range try {
		s := step{action: tryExclusive, lock: l}
		switch {
		case h.site.names.aliased(l.Key):
			s.action = tryAlias
		case l.Mode == backend.Shared:
			if s.action = tryShared; reading == nil {
				reading = make(map[keys.Key]bool)
			}
			reading[l.Key] = true
		case reading[l.Key] || h.holds(otherMode(l)):
			s.action = tryUpgrade
		}
		steps = append(steps, s)
	}
	return steps
}

// record notes what steps gave, and gives back the names of readers that lost a race.
func (h *holder) record(ctx context.Context, steps []step, results []sql.NullInt64) error {
	var giveBack []string
	for i, s := range steps {
		switch result := results[i].Int64; {
		case s.action == release:
			if result != 1 {
				return sessionLost(errInDoubt)
			}
		case result > 0:
			h.grant(s.lock, result)
		case result < 0:
			giveBack = append(giveBack, releaseSQL(h.site.names.literals(s.lock.Key)(part(-result-1))))
		}
	}
	return h.repair(ctx, nil, giveBack)
}

// grant takes the positive result of a try or a wait.
func (h *holder) grant(l backend.Lock, result int64) {
	h.held[l] = gate
	if l.Mode == backend.Shared && !h.site.names.aliased(l.Key) {
		h.held[l] = part(result - 1)
	}
}

// undo frees whatever steps may have left when their statement failed.
func (h *holder) undo(ctx context.Context, failure error, steps []step) error {
	var calls []string
	for _, s := range steps {
		if h.site.names.aliased(s.lock.Key) && h.holds(otherMode(s.lock)) {
			// Both modes are holds of one name, and the server does not tell their number.
			return sessionLost(failure)
		}
		calls = append(calls, h.releasesOf(s.lock)...)
	}
	return h.repair(ctx, failure, calls)
}

// releasesOf frees l under whichever name it has. Freeing another session's name does nothing.
func (h *holder) releasesOf(l backend.Lock) []string {
	name := h.site.names.literals(l.Key)
	if l.Mode == backend.Exclusive || h.site.names.aliased(l.Key) {
		return []string{releaseSQL(name(gate))}
	}
	return []string{eachReader(",", func(p part) string { return releaseSQL(name(p)) })}
}

// repair runs calls, which must be safe to repeat, to their end. If it cannot,
// the session is lost, and failure, unless nil, is given as the reason.
func (h *holder) repair(ctx context.Context, failure error, calls []string) error {
	if len(calls) == 0 && failure == nil {
		return nil
	}
	// Unlike DO, a SELECT reports that it was cut short.
	statement := selectSQL(slices.Concat(calls, []string{"1"})...)
	for attempt := 1; ; attempt++ {
		_, err := h.conn.ExecContext(ctx, statement)
		switch {
		case err == nil:
			return nil
		case cutShort(err) && attempt < maxRepairs:
		case failure != nil && !cutShort(failure):
			return sessionLost(failure)
		default:
			return sessionLost(err)
		}
	}
}

// releaseAllSQL has a call for each lock, which is true if the lock was held.
func (h *holder) releaseAllSQL() []string {
	calls := make([]string, 0, len(h.held)+2)
	for l, p := range h.held {
		calls = append(calls, releaseSQL(h.site.names.literals(l.Key)(p)))
	}
	return calls
}
