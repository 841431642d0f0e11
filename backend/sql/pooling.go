package sqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

const (
	// verdictLifetime is how long a probe's result is used before the next probe.
	verdictLifetime = 10 * time.Second
	// secondConnWait bounds a first probe's wait for its second connection, unless
	// the lease is longer and the pool is seen to be full.
	secondConnWait = 5 * time.Second
	// refreshWait bounds it for a later probe, which can fall back on the last result.
	refreshWait = 250 * time.Millisecond
)

var (
	errTransactionPooling = fmt.Errorf("%w: a pooler in transaction or statement mode moves this connection between server sessions, "+
		"so a lock on it would pass to other clients: connect directly or through session pooling, or use Do or DoTx", backend.ErrUnsupported)
	errPoolOfOne = fmt.Errorf("%w: a lock on a connection needs a pool of at least two, "+
		"since it takes a second connection to rule out transaction pooling", backend.ErrUnsupported)
	errPoolFull = errors.New("no second connection came free to rule out transaction pooling: the pool is full")
)

// pooling knows whether the connections of one *sql.DB keep their server sessions.
//
// One caller probes at a time. Those who wait for it offer their own connections
// as its second, so it needs nothing from a pool that they have emptied.
type pooling struct {
	// offers carries those connections.
	offers chan loan

	mu      sync.Mutex
	probing chan struct{} // closed when the probe ends; nil if there is none
	judged  time.Time     // zero before the first verdict
	verdict error
}

// loan is a connection that its owner leaves alone until returned is closed.
type loan struct {
	conn     *sql.Conn
	returned chan struct{}
}

// poolings is shared by all backends, since one's holders may fill the pool that
// another would probe. An entry goes when its *sql.DB does.
var poolings sync.Map

func poolingOf(db *sql.DB) *pooling {
	key := weak.Make(db)
	p, known := poolings.Load(key)
	if !known {
		if p, known = poolings.LoadOrStore(key, &pooling{offers: make(chan loan)}); !known {
			runtime.AddCleanup(db, func(key weak.Pointer[sql.DB]) { poolings.Delete(key) }, key)
		}
	}
	return p.(*pooling)
}

// check returns nil if conn, which is outside a transaction, keeps its session.
func (p *pooling) check(ctx context.Context, db *sql.DB, conn *sql.Conn, lease time.Duration) error {
	var stuck chan struct{}
	for {
		p.mu.Lock()
		judged, verdict := p.judged, p.verdict
		fresh := !judged.IsZero() && time.Since(judged) < verdictLifetime
		ownTurn := !fresh && (p.probing == nil || p.probing == stuck)
		if ownTurn {
			p.probing = make(chan struct{})
		}
		probing := p.probing
		p.mu.Unlock()
		switch {
		case fresh:
			return verdict
		case ownTurn:
			defer p.endProbe(probing)
			return p.reachVerdict(ctx, db, conn, lease, !judged.IsZero())
		}
		offer := loan{conn: conn, returned: make(chan struct{})}
		select {
		case p.offers <- offer:
			<-offer.returned
		case <-probing:
		case <-time.After(probeTimeout):
			stuck = probing
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *pooling) endProbe(probing chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(probing)
	if p.probing == probing {
		p.probing = nil
	}
}

// reachVerdict probes, and records the verdict if there is one.
func (p *pooling) reachVerdict(ctx context.Context, db *sql.DB, conn *sql.Conn, lease time.Duration, judgedBefore bool) error {
	wait := secondConnWait
	if judgedBefore {
		wait = refreshWait
	} else if isFull(db) {
		wait = max(wait, lease)
	}
	second, giveBack, err := p.secondConn(ctx, db, wait)
	noSecond := err != nil && ctx.Err() == nil
	if err == nil {
		err = probe(ctx, conn, second)
		defer giveBack() // after the verdict is recorded, which its lender then finds
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil, errors.Is(err, errTransactionPooling):
		p.judged, p.verdict = time.Now(), err
	case noSecond && judgedBefore:
		p.judged, err = time.Now(), p.verdict
	}
	return err
}

func isFull(db *sql.DB) bool {
	stats := db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// secondConn takes a waiting caller's connection or one of the pool's, whichever comes first.
func (p *pooling) secondConn(ctx context.Context, db *sql.DB, wait time.Duration) (conn *sql.Conn, giveBack func(), err error) {
	searchCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	found, failed := make(chan *sql.Conn), make(chan error, 1)
	go func() {
		err := sqlpool.New(db, explainConnect).Search(searchCtx, 0, func(pooled *sql.Conn) (sqlpool.Verdict, error) {
			// A pooler that is full holds back the first statement, not the login.
			// The statement is not cancelled: PgBouncer 1.18 can die of that.
			inTransaction, err := sqlpool.RowCount(pooled.ExecContext(context.WithoutCancel(ctx), "SELECT WHERE "+inTransactionSQL))
			if err != nil {
				return judge(searchCtx, pooled, err)
			}
			if inTransaction == 1 {
				return sqlpool.Retry, errLeftOpen
			}
			select {
			case found <- pooled:
				return sqlpool.Keep, nil
			case <-searchCtx.Done():
				return sqlpool.Return, nil
			}
		})
		if err != nil && searchCtx.Err() == nil {
			failed <- err
		}
	}()
	select {
	case offer := <-p.offers:
		return offer.conn, func() { close(offer.returned) }, nil
	case pooled := <-found:
		return pooled, func() { _ = pooled.Close() }, nil
	case err := <-failed:
		return nil, nil, err
	case <-searchCtx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case isFull(db):
		return nil, nil, errPoolFull
	}
	return nil, nil, fmt.Errorf("%w (none came within %v)", errPoolOfOne, wait)
}
