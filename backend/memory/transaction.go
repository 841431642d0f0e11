package memory

import (
	"database/sql"
	"slices"

	"github.com/lockkit/lockkit/backend"
)

// transaction is the part of a session's locks that ends with it, or with a savepoint.
// b.mu guards it, and is held by the callers of this file's functions.
type transaction struct {
	b       *Backend
	session *session
	turn    chan struct{} // full while a LockTx runs: a connection serves one at a time
	lease   *lease        // nil unless guarded

	locks      []backend.Lock       // every grant, in order
	times      map[backend.Lock]int // how often each is in locks
	savepoints []savepoint
	snapshot   bool // REPEATABLE READ or SERIALIZABLE
	aborted    bool
	finished   bool
	rollbacks  int // tells a waiting LockTx that its grants were undone
}

type savepoint struct {
	name  string
	locks int // how many grants precede it
}

func (b *Backend) newTransaction(s *session, snapshot bool) *transaction {
	return &transaction{b: b, session: s, turn: make(chan struct{}, 1), times: map[backend.Lock]int{}, snapshot: snapshot}
}

// finish is a commit or a rollback.
func (t *transaction) finish() {
	t.lease.stop()
	t.undo(0)
	t.finished = true
}

// ended returns why nothing can follow in the transaction, or nil.
func (t *transaction) ended() error {
	if t.finished {
		return sql.ErrTxDone
	}
	return t.session.ended
}

// sizeWith counts the distinct locks that the transaction would have with more.
func (t *transaction) sizeWith(more []backend.Lock) int {
	n := len(t.times)
	for _, l := range more {
		if t.times[l] == 0 {
			n++
		}
	}
	return n
}

// usable returns the error that any ordinary statement would get.
func (t *transaction) usable() error {
	if t.ended() == nil && t.aborted {
		return errAborted
	}
	return t.ended()
}

// admit returns the error that keeps a text from running, judged by its first command.
func (t *transaction) admit(commands []command) error {
	if len(commands) > 0 && commands[0].verb == rollbackTo {
		return t.ended()
	}
	return t.usable()
}

// run follows a command that the user's driver has accepted.
func (t *transaction) run(c command) error {
	switch c.verb {
	case setSavepoint:
		t.savepoints = append(t.savepoints, savepoint{name: c.name, locks: len(t.locks)})
	case releaseSavepoint, rollbackTo:
		for i, sp := range slices.Backward(t.savepoints) {
			if sp.name != c.name {
				continue
			}
			if c.verb == releaseSavepoint {
				t.savepoints = t.savepoints[:i]
			} else {
				t.savepoints, t.aborted = t.savepoints[:i+1], false
				t.undo(sp.locks)
			}
			return nil
		}
		return errNoSavepoint(c.name)
	case setSnapshot, setReadCommitted:
		t.snapshot = c.verb == setSnapshot
	}
	return nil
}

// abort frees at once what was taken since the innermost savepoint, as an
// error does in PostgreSQL.
func (t *transaction) abort() {
	keep := 0
	if n := len(t.savepoints); n > 0 {
		keep = t.savepoints[n-1].locks
	}
	t.aborted = true
	t.undo(keep)
}

// undo frees all but the first keep grants, and ends a wait in progress.
func (t *transaction) undo(keep int) {
	if t.finished {
		return // the session may have gone on to another transaction
	}
	t.rollbacks++
	t.session.table().withdraw(t.session)
	keep = min(keep, len(t.locks))
	t.session.table().release(t.session, t.locks[keep:]...)
	for _, l := range t.locks[keep:] {
		t.times[l]--
		if t.times[l] == 0 {
			delete(t.times, l)
		}
	}
	t.locks = t.locks[:keep]
}
