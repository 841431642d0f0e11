package advisory

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 2 * time.Second
)

// Lead runs fn whenever this caller holds r, as [Locker.Do] would. After a loss
// or an outage it waits for fn to return, backs off and campaigns again; an
// [Observer] sees each attempt. A standby polls four times a second, and so
// does not show in [Locker.Inspect].
//
// It ends with ctx.Err(), with the result of an fn that returned while still
// leading, or with an error that no retry cures: a bad request, [ErrClosed],
// [ErrDeadlock], or [ErrUnsupported] from a database that has never worked. An
// outage may reach the work first, so an error from fn stands only if the lock
// outlives it by a heartbeat, the server still takes connections, and [Guard]
// has not reported a loss.
func (l *Locker) Lead(ctx context.Context, r Request, fn func(context.Context) error) error {
	const op = "Lead"
	if fn == nil {
		return &Error{Op: op, Err: errNilCallback}
	}
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		began := time.Now()
		k, err := l.lock(ctx, op, &r, forLeader)
		if err == nil {
			result, lost := k.run(func(term context.Context) error { return l.serveTerm(term, fn) })
			switch {
			case ctx.Err() != nil && (result == nil || lost != nil):
				return ctx.Err()
			case l.lifetime.Ended():
				return k.errorAt(0, acquire.ErrLockerClosed)
			case lost == nil && (result == nil || !k.fenceOf().refused.Load() && !l.refusesConnections(ctx)):
				return result
			}
		} else if ctx.Err() == nil && l.incurable(err, &r) {
			return err
		}
		if time.Since(began) > maxBackoff {
			backoff = minBackoff
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-l.lifetime.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serveTerm runs fn, and after an error keeps the lock for a heartbeat longer.
func (l *Locker) serveTerm(term context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithCancel(term)
	defer cancel()
	err := fn(ctx)
	if cancel(); err != nil {
		select {
		case <-term.Done():
		case <-time.After(l.terms.Heartbeat):
		}
	}
	return err
}

// refusesConnections reports a sign of an outage that has yet to reach the locks.
// No answer is none, since the pool may be full, and nor is a login that no retry cures.
func (l *Locker) refusesConnections(ctx context.Context) bool {
	refused, _ := detach.Call(ctx, maxBackoff, func(ctx context.Context) (bool, error) {
		err := l.backend.Dial(ctx)
		return err != nil && ctx.Err() == nil && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrClosed), nil
	})
	return refused
}

func (l *Locker) incurable(err error, r *Request) bool {
	switch {
	case errors.Is(err, ErrUnsupported):
		// During a failover the address may briefly lead to a replica.
		return !l.mux.HasConnected()
	case errors.Is(err, ErrLimit):
		return l.mux.Fits(r.size) != nil
	}
	return errors.Is(err, ErrInvalid) || errors.Is(err, ErrClosed) || errors.Is(err, ErrDeadlock)
}
