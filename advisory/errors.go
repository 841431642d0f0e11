package advisory

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Error is the type of the library's errors, on every driver and backend. It
// names the operation and the lock. [errors.Is] matches its cause, which is
// one of the errors below or the context's, and [errors.As] reaches the
// driver's error. A callback's own error is never wrapped in it.
type Error struct {
	// Op is the method that failed, such as "TryLock".
	Op string
	// Name is the lock's name, or empty if it was given as a key.
	Name string
	// Key is the lock's key, if HasKey. Of several locks it is the one that
	// failed where that is known, and otherwise the first.
	Key    keys.Key
	HasKey bool
	// Err is the cause.
	Err error
}

func (e *Error) Error() string {
	switch {
	case e.Name != "":
		return fmt.Sprintf("lockkit: %s %q (key %v): %v", e.Op, e.Name, e.Key, e.Err)
	case e.HasKey:
		return fmt.Sprintf("lockkit: %s key %v: %v", e.Op, e.Key, e.Err)
	}
	return fmt.Sprintf("lockkit: %s: %v", e.Op, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

var (
	// ErrBusy means that another owner has the lock, or is ahead in its queue.
	// From a call with a callback it means that the callback did not run.
	ErrBusy = backend.ErrBusy
	// ErrLost means that the lock may have passed to another owner.
	ErrLost = backend.ErrLost
	// ErrDeadlock means that the wait could never end.
	ErrDeadlock = backend.ErrDeadlock
	// ErrNotHeld means that a [Session] was asked to release what it does not hold.
	ErrNotHeld = backend.ErrNotHeld
	// ErrIsolation means that the transaction would read stale rows. See [WithAnyIsolation].
	ErrIsolation = backend.ErrIsolation
	// ErrLimit means that the locks would crowd the server's lock table. See [WithMaxLocks].
	ErrLimit = backend.ErrLimit
	// ErrClosed means that the [Locker], the [Session] or the database was closed.
	ErrClosed = backend.ErrClosed
	// ErrInvalid means that an argument or an option is wrong.
	ErrInvalid = backend.ErrInvalid
	// ErrUnsupported means that locks cannot work as deployed: on a read
	// replica, a pooler in statement mode, a pool of one connection, a refused
	// login, the wrong kind of server, or a call that this server cannot offer.
	ErrUnsupported = backend.ErrUnsupported
)

// ranError is a callback's error that matches [ErrBusy], which the call that ran
// it must not: its caller would take half-done work for work that was skipped.
type ranError struct{ err error }

func (e *ranError) Error() string        { return "the callback failed: " + e.err.Error() }
func (e *ranError) Is(target error) bool { return target != ErrBusy && errors.Is(e.err, target) }
func (e *ranError) As(target any) bool   { return errors.As(e.err, target) }

// ran returns a callback's error as the call that ran it should.
func ran(err error) error {
	if err != nil && errors.Is(err, ErrBusy) {
		return &ranError{err}
	}
	return err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// isNil also sees a nil pointer inside an interface, whose methods would panic.
func isNil(v any) bool {
	r := reflect.ValueOf(v)
	return v == nil || (r.Kind() == reflect.Pointer && r.IsNil())
}

// join returns a lone error as it is, and several as one that matches each.
func join(errs ...error) error {
	var all *multierror.Error
	for _, err := range errs {
		if err != nil {
			if all == nil {
				all = &multierror.Error{ErrorFormat: oneLine}
			}
			all.Errors = append(all.Errors, err) // Append would flatten a callback's own multierror
		}
	}
	if all != nil && len(all.Errors) == 1 {
		return all.Errors[0]
	}
	return all.ErrorOrNil()
}

func oneLine(errs []error) string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}
