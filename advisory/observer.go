package advisory

import (
	"context"
	"log/slog"
	"time"

	"github.com/lockkit/lockkit/keys"
)

// Observer receives events, with the context of the call that they concern,
// which may have ended. It runs with nothing locked inside the library, on the
// caller's goroutine except for a [Lost] that no call was there to see. Calls
// come concurrently, and a slow one delays its caller.
type Observer func(context.Context, Event)

// EventKind says what happened.
type EventKind uint8

const (
	// Waiting means that the call has to wait for this lock. It comes at most once a call.
	Waiting EventKind = iota + 1
	// Granted comes once for each key. Exactly one Released or Lost follows,
	// except for LockTx and TryLockTx, whose end the library does not see.
	Granted
	// Busy means that the call ended with [ErrBusy] on this lock.
	Busy
	// Failed means that the call ended with another error, or with its context.
	Failed
	// Released means that the owner let the lock go.
	Released
	// Lost means that the lock may have passed to another owner.
	Lost
)

// String returns the kind's name in lower case.
func (k EventKind) String() string {
	names := [...]string{"unknown", "waiting", "granted", "busy", "failed", "released", "lost"}
	if int(k) >= len(names) {
		k = 0
	}
	return names[k]
}

// Event is one thing that happened to one lock.
type Event struct {
	Kind EventKind
	// Op is the method that asked for the lock, such as "Do".
	Op string
	// Name is empty for a lock given as a key.
	Name string
	Key  keys.Key
	Mode Mode
	// Waited is the time from the call to the grant, or to this event before one.
	Waited time.Duration
	// Held is the time since the grant, for Released and Lost.
	Held time.Duration
	// Err is set for Busy, Failed and Lost.
	Err error
}

// LogObserver returns an Observer that logs to logger, or to the default
// logger if that is nil: Lost as an error, Failed as a warning, Waiting and
// Busy as information, and the rest at debug level.
func LogObserver(logger *slog.Logger) Observer {
	return func(ctx context.Context, e Event) {
		logger := logger
		if logger == nil {
			logger = slog.Default()
		}
		level := e.Kind.level()
		if !logger.Enabled(ctx, level) {
			return
		}
		attrs := []slog.Attr{
			slog.String("op", e.Op), slog.String("name", e.Name), slog.String("key", e.Key.String()),
			slog.String("mode", e.Mode.String()), slog.Duration("waited", e.Waited),
		}
		if e.Kind == Released || e.Kind == Lost {
			attrs = append(attrs, slog.Duration("held", e.Held))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		logger.LogAttrs(ctx, level, "lock "+e.Kind.String(), attrs...)
	}
}

func (k EventKind) level() slog.Level {
	switch k {
	case Lost:
		return slog.LevelError
	case Failed:
		return slog.LevelWarn
	case Waiting, Busy:
		return slog.LevelInfo
	}
	return slog.LevelDebug
}
