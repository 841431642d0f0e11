package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/backend"
)

var (
	errLogin = errors.New("login refused")
	errTry   = errors.New("the last error")
)

// network is a driver whose connections know only which server they reached.
type network struct {
	server        backend.ServerID // where the address leads
	silent        atomic.Bool
	dials, closes atomic.Int32
}

type wire struct {
	driver.Conn
	*network
	reached backend.ServerID
}

func (n *network) Driver() driver.Driver { return nil }

func (n *network) Connect(context.Context) (driver.Conn, error) {
	if n.server == "" {
		return nil, errLogin
	}
	n.dials.Add(1)
	return &wire{network: n, reached: n.server}, nil
}

func (w *wire) Close() error { w.closes.Add(1); return nil }

func (w *wire) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(7), nil
}

// ResetSession pings, as pgx does.
func (w *wire) ResetSession(ctx context.Context) error {
	if w.silent.Load() {
		<-ctx.Done()
		return driver.ErrBadConn
	}
	return nil
}

func lookAtWire(_ context.Context, conn *sql.Conn, _ backend.ServerID) (s Sighting, err error) {
	err = conn.Raw(func(c any) error { s.Server = c.(*wire).reached; return nil })
	return s, err
}

type rig struct {
	*testing.T
	*network
	*Pool
}

func onRig(t *testing.T, idle int, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{server: "a"}
		db := sql.OpenDB(n)
		defer db.Close()
		db.SetMaxIdleConns(100)
		r := rig{t, n, New(db, func(err error) error { return fmt.Errorf("explained: %w", err) })}
		conns := make([]*sql.Conn, idle)
		for i := range conns {
			conns[i] = r.borrow()
		}
		for _, conn := range conns {
			conn.Close()
		}
		test(r)
	})
}

func (r rig) borrow() *sql.Conn {
	r.Helper()
	conn, err := r.db.Conn(r.Context())
	if err != nil {
		r.Fatal(err)
	}
	return conn
}

func (r rig) wantCounts(dials, closes int32) {
	r.Helper()
	if d, c := r.dials.Load(), r.closes.Load(); d != dials || c != closes {
		r.Errorf("%d dials and %d closes, want %d and %d", d, c, dials, closes)
	}
}

func (r rig) wantPrimary(want backend.ServerID) {
	r.Helper()
	time.Sleep(time.Second)
	if got, err := r.Primary(r.Context(), lookAtWire); got != want || err != nil {
		r.Errorf("Primary = %q, %v; want %q", got, err, want)
	}
}

func (r rig) suspect() {
	r.Report(r.Current(), Health{Standbys: 1})
	r.Report(r.Current(), Health{})
}

func always(v Verdict) func(*sql.Conn) (Verdict, error) {
	return func(*sql.Conn) (Verdict, error) { return v, errTry }
}

func TestVerdicts(t *testing.T) {
	const idle = 2
	for verdict, want := range map[Verdict]struct{ inUse, closes int }{
		Keep: {1, 0}, Return: {0, 0}, Discard: {0, 1}, Retry: {0, idle + spareAttempts}, SetAside: {idle + spareAttempts, 0},
	} {
		onRig(t, idle, func(r rig) {
			err := r.Search(r.Context(), time.Second, always(verdict))
			if inUse, closes := r.db.Stats().InUse, int(r.closes.Load()); err != errTry || inUse != want.inUse || closes != want.closes {
				r.Errorf("verdict %d: %v, with %d in use and %d closed; want %+v", verdict, err, inUse, closes, want)
			}
		})
	}
}

func TestSearchThatSetsAsideDoesNotWaitForItself(t *testing.T) {
	for busy, want := range []time.Duration{0, time.Minute} {
		onRig(t, 0, func(r rig) {
			r.db.SetMaxOpenConns(2)
			for range busy {
				r.borrow()
			}
			began := time.Now()
			if err := r.Search(r.Context(), time.Minute, always(SetAside)); err != errTry || time.Since(began) != want {
				r.Errorf("with %d busy: %v after %v, want the last error after %v", busy, err, time.Since(began), want)
			}
		})
	}
}

func TestSearchExplainsWhyItGotNoConnection(t *testing.T) {
	onRig(t, 0, func(r rig) {
		r.server = ""
		if err := r.Search(r.Context(), 0, always(Keep)); !errors.Is(err, errLogin) || err == errLogin {
			r.Errorf("a failed login gave %v", err)
		}
		r.db.Close()
		if err := r.Search(r.Context(), 0, always(Keep)); !errors.Is(err, backend.ErrClosed) {
			r.Errorf("a closed pool gave %v", err)
		}
	})
}

func TestDialOpensOneConnectionEvenInAFullPool(t *testing.T) {
	onRig(t, 3, func(r rig) {
		r.db.SetMaxOpenConns(3)
		if err := r.Dial(r.Context()); err != nil {
			t.Error(err)
		}
		r.wantCounts(4, 1)
		r.server = ""
		if err := r.Dial(r.Context()); !errors.Is(err, errLogin) || r.db.Stats().InUse != 0 {
			t.Errorf("Dial = %v with %d connections in use, want the refusal and none", err, r.db.Stats().InUse)
		}
	})
}

func TestOnlyASilenceDiscardsIdleConnections(t *testing.T) {
	for cause, closes := range map[error]int32{context.Canceled: 0, fmt.Errorf("%w: no answer", backend.ErrLost): 25} {
		for _, stopFirst := range []bool{false, true} {
			onRig(t, 25, func(r rig) {
				ctx, cancel := context.WithCancelCause(r.Context())
				stop := r.WatchForSilence(ctx)
				if cancel(cause); stopFirst {
					stop()
				}
				r.silent.Store(closes > 0)
				began := time.Now()
				_ = r.Search(r.Context(), 0, always(Return))
				r.silent.Store(false)
				stop()
				_ = r.Search(r.Context(), 0, always(Return))
				if got := r.closes.Load(); got != closes || time.Since(began) > discardTimeout {
					r.Errorf("after %v, %d were closed in %v; want %d at once", cause, got, time.Since(began), closes)
				}
			})
		}
	}
}

func TestPrimaryDialsOnlyUnderSuspicion(t *testing.T) {
	onRig(t, 0, func(r rig) {
		r.wantPrimary("")
		r.wantCounts(0, 0)
	})
	onRig(t, 3, func(r rig) {
		stale := r.borrow()
		r.wantPrimary("a")
		r.server = "b"
		r.wantPrimary("a")
		r.wantCounts(3, 0)

		r.suspect()
		r.wantPrimary("b")
		r.wantCounts(4, 2)

		stale.Close()
		r.wantPrimary("b")
		r.wantPrimary("b")
		r.wantCounts(4, 4) // just after a move no idle connection is trusted

		time.Sleep(leftoversLast)
		r.borrow().Close()
		r.wantPrimary("b")
		r.wantCounts(5, 4)
	})
}

func TestPrimaryStretchesOnlyADedicatedPool(t *testing.T) {
	for dedicated, want := range map[bool]backend.ServerID{false: "a", true: "b"} {
		onRig(t, 1, func(r rig) {
			if r.db.SetMaxOpenConns(1); dedicated {
				r.Dedicate()
			}
			r.wantPrimary("a")
			defer r.borrow().Close()
			r.server = "b"
			r.suspect()
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			got, _ := r.Primary(ctx, func(ctx context.Context, conn *sql.Conn, _ backend.ServerID) (Sighting, error) {
				if size := r.Size(); size != 1 {
					r.Errorf("during the look, Size = %d", size)
				}
				return lookAtWire(ctx, conn, "")
			})
			if stats := r.db.Stats(); got != want || stats.MaxOpenConnections != 1 || stats.OpenConnections != 1 {
				r.Errorf("Primary = %q, want %q; the pool is %+v", got, want, stats)
			}
		})
	}
}

func TestPrimaryLeavesAStuckLookAndStartsNoOther(t *testing.T) {
	onRig(t, 3, func(r rig) {
		r.wantPrimary("a")
		for range 3 {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			got, _ := r.Primary(ctx, func(context.Context, *sql.Conn, backend.ServerID) (Sighting, error) {
				<-r.Context().Done()
				return Sighting{}, io.EOF
			})
			if cancel(); got != "a" || r.db.Stats().InUse != 1 {
				r.Errorf("Primary = %q, with %d connections in use", got, r.db.Stats().InUse)
			}
		}
	})
}

func TestInterrupted(t *testing.T) {
	for err, want := range map[error]bool{
		driver.ErrBadConn: true, sql.ErrTxDone: true, io.ErrUnexpectedEOF: true, context.Canceled: true,
		&net.OpError{Op: "read", Err: errTry}: true, errTry: false, sql.ErrNoRows: false,
	} {
		if got := Interrupted(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("Interrupted(%v) = %v", err, got)
		}
	}
}

func TestRowCount(t *testing.T) {
	if n, err := RowCount(driver.RowsAffected(7), nil); n != 7 || err != nil {
		t.Errorf("RowCount = %d, %v", n, err)
	}
	if _, err := RowCount(nil, errTry); err != errTry {
		t.Errorf("RowCount lost the error: %v", err)
	}
}
