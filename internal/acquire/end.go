package acquire

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

// ErrLockerClosed is what calls and owners get once Close has begun.
var ErrLockerClosed = Abort(fmt.Errorf("the Locker is %w", backend.ErrClosed))

type abortError struct{ error }

func (e *abortError) Unwrap() error { return e.error }

// Abort marks err as a cause with which the library itself ends a call's
// context, and which the call then returns.
func Abort(err error) error { return &abortError{err} }

// EndOf returns why ctx ended: a cause made by [Abort], or else its own error.
func EndOf(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause, ours := context.Cause(ctx).(*abortError); ours { //nolint:errorlint // a caller's cause may wrap one too
		return cause
	}
	return err
}

// WithEndOf makes a driver's error match the end of ctx, as not all do by themselves.
func WithEndOf(ctx context.Context, err error) error {
	if cause := EndOf(ctx); cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// Lifetime is the time until a Locker is closed. It is safe for concurrent use.
type Lifetime struct {
	open context.Context
	end  context.CancelFunc
}

// NewLifetime returns a Lifetime that has not ended.
func NewLifetime() Lifetime {
	open, end := context.WithCancel(context.Background())
	return Lifetime{open, end}
}

// End ends l, and the contexts bound to it.
func (l Lifetime) End() { l.end() }

// Done is closed when l ends.
func (l Lifetime) Done() <-chan struct{} { return l.open.Done() }

// Ended reports whether l has ended.
func (l Lifetime) Ended() bool { return l.open.Err() != nil }

// Admits returns why a call must not start or go on, if it must not.
func (l Lifetime) Admits(ctx context.Context) error {
	if l.Ended() {
		return ErrLockerClosed
	}
	return EndOf(ctx)
}

// AtEnd calls f on a goroutine of its own when l ends, unless it is stopped.
func (l Lifetime) AtEnd(f func()) (stop func() bool) { return context.AfterFunc(l.open, f) }

// Bind returns a context that also ends, with [ErrLockerClosed], when l does.
func (l Lifetime) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := l.AtEnd(func() { cancel(ErrLockerClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
