package link

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/lease"
	"github.com/lockkit/lockkit/internal/monitor"
)

// emptyCloseLimit is how long Close waits for links that hold no locks.
const emptyCloseLimit = 2 * time.Second

var errPoolOfOne = fmt.Errorf("%w: the pool allows one connection (SetMaxOpenConns), and a lock would keep it "+
	"from the work that it guards: allow two or more, or give the Locker a second *sql.DB with the Dedicated option", backend.ErrUnsupported)

// Config holds a Fleet's settings, already validated.
type Config struct {
	Lease time.Duration
	// Grace is the pause after a holder's death. Zero also turns off that after a promotion.
	Grace    time.Duration
	MaxConns int
	// MaxLocks is zero for half of the server's lock table.
	MaxLocks int
}

// Fleet is the links of one Locker, and what they share.
type Fleet struct {
	*monitor.Monitor
	Config
	Terms    lease.Terms
	Lifetime acquire.Lifetime
	Quota    acquire.Quota
	// Limits are those that the last session saw.
	Limits backend.Limits
	// OnAnyLink gives an errand to a link that is not waiting.
	OnAnyLink func(run func(*Link) error) *Errand

	backend backend.Backend
	// ctx is the parent of every link's, and ends when Close is done waiting.
	ctx     context.Context
	abandon context.CancelFunc

	links        map[*Link]struct{} // those that are not gone
	goroutines   int                // stuck ones included
	backoff      detach.Backoff
	address      address
	seq          uint64
	hasConnected bool

	progress monitor.Signal  // wakes Close
	results  map[*Link]error // of the links that Close waits for
}

// NewFleet does no I/O and starts no goroutine.
func NewFleet(b backend.Backend, config Config) *Fleet {
	terms := lease.TermsOf(config.Lease)
	f := &Fleet{
		Monitor: monitor.New(), Config: config, Terms: terms,
		Lifetime: acquire.NewLifetime(), Quota: acquire.Quota{Max: config.MaxLocks},
		backend: b, links: make(map[*Link]struct{}),
		backoff: detach.Backoff{Allowed: 2*config.MaxConns + 2, Pause: terms.Connect},
		address: address{interval: terms.Margin()},
	}
	f.ctx, f.abandon = context.WithCancel(context.Background())
	return f
}

// Open starts a link. Even a refusal is reported from the link's goroutine, so
// that nothing changes under the caller.
func (f *Fleet) Open(owner Owner, now time.Duration) *Link {
	l := &Link{fleet: f, owner: owner, since: now, lease: lease.Connecting(f.Terms, now)}
	l.ctx, l.abandon = context.WithCancelCause(f.ctx)
	l.timer = f.After(f.Terms.Heartbeat, l.tick)
	f.links[l] = struct{}{}
	f.goroutines++
	go l.run(f.refusal())
	return l
}

func (f *Fleet) refusal() error {
	switch traits, err := f.backend.Traits(); {
	case err != nil:
		return err
	case traits.PoolSize == 1 && !traits.Dedicated:
		return errPoolOfOne
	}
	return f.backoff.Attempt(time.Now())
}

func (f *Fleet) nextSeq() uint64 {
	f.seq++
	return f.seq
}

func (f *Fleet) connected(limits backend.Limits) {
	f.Limits, f.Quota.Table, f.hasConnected = limits, limits.LockTable, true
	f.backoff.Answered()
}

func (f *Fleet) forget(l *Link, result error) {
	delete(f.links, l)
	if _, awaited := f.results[l]; awaited {
		f.results[l] = result
	}
	f.progress.Notify()
}

func (f *Fleet) exited() {
	f.goroutines--
	f.progress.Notify()
}

// HasConnected reports whether any session has ever been opened.
func (f *Fleet) HasConnected() bool { return f.hasConnected }

// Goroutines returns how many goroutines the Fleet has, and how many of those are stuck in a driver.
func (f *Fleet) Goroutines() (all, stuck int) { return f.goroutines, f.backoff.Stuck() }

// Slice returns the length of one wait behind a steady holder.
func (f *Fleet) Slice() time.Duration { return f.Terms.Slice(f.Limits.HarmlessWait) }

// Silence returns the error for an answer that has not come within the lease.
func (f *Fleet) Silence() error {
	return fmt.Errorf("%w: no answer from the database for %v of a %v lease", backend.ErrLost, f.Terms.Trust, f.Terms.Lease)
}

// EndWaits takes every link out of the server's queues. Call it before Close,
// since a wait can be interrupted only while another link can be had.
func (f *Fleet) EndWaits() {
	links := slices.Collect(maps.Keys(f.links))
	for _, l := range links {
		l.CutShort(false)
	}
	f.SleepUntil(&f.progress, f.Now()+acquire.CleanupTime, func() bool { return !slices.ContainsFunc(links, (*Link).Waiting) })
}

// Close retires every link, for cause, and waits for them. It returns an error
// for each session whose locks it could not see freed. No link may be opened afterwards.
func (f *Fleet) Close(cause error) (errs []error) {
	f.results = make(map[*Link]error)
	for l := range f.links {
		if l.owner.HoldsLocks() {
			f.results[l] = nil
		}
		if l.Retire(cause); l.Waiting() {
			l.abandon(nil) // the interrupt did not get through
		}
	}
	for l := range f.results {
		for l.state != Gone { // its own timer bounds this
			f.Sleep(&f.progress, nil, nil)
		}
		if err := f.results[l]; err != nil {
			errs = append(errs, err)
		}
	}
	f.SleepUntil(&f.progress, f.Now()+emptyCloseLimit, func() bool { return len(f.links) == 0 })
	f.abandon()
	f.SleepUntil(&f.progress, f.Now()+acquire.CleanupTime, func() bool { return f.goroutines == 0 })
	return errs
}
