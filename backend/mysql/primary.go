package mysqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// Primary implements [backend.Backend].
func (b *Backend) Primary(ctx context.Context) (backend.ServerID, error) {
	if err := b.validate(); err != nil || b.home.Load() == nil {
		return "", err
	}
	return b.pool.Primary(ctx, func(ctx context.Context, conn *sql.Conn, _ backend.ServerID) (sqlpool.Sighting, error) {
		s, err := b.locate(ctx, conn)
		switch {
		case errors.Is(err, backend.ErrUnsupported):
			return sqlpool.Sighting{}, nil
		case errors.Is(err, sqlpool.ErrReplaced):
			return sqlpool.Sighting{Server: s.id}, nil
		case err != nil:
			return sqlpool.Sighting{}, err
		}
		return sqlpool.Sighting{Server: s.id}, b.checkHealth(ctx, conn, s)
	})
}

// Dial implements [backend.Backend].
func (b *Backend) Dial(ctx context.Context) error {
	if err := b.validate(); err != nil {
		return err
	}
	return b.pool.Dial(ctx)
}

func (b *Backend) admit(conn *sql.Conn, s *site) error {
	if !b.pool.Admit(conn, sqlpool.Sighting{Server: s.id}) {
		return sqlpool.ErrReplaced
	}
	return nil
}

// checkHealth looks, now and then, whether s has lost a replica to a promotion.
func (b *Backend) checkHealth(ctx context.Context, conn *sql.Conn, s *site) error {
	if !b.pool.HealthDue() {
		return nil
	}
	var h sqlpool.Health
	err := conn.QueryRowContext(ctx, selectSQL(s.dialect.replicasSQL)).Scan(&h.Standbys)
	if err == nil {
		b.pool.Report(s.id, h)
	}
	return err
}

// surveyAndNote also remembers a server that is refused as a standby: it may
// be the primary, which is being replaced, or the one to replace it.
func (b *Backend) surveyAndNote(ctx context.Context, conn *sql.Conn) (*server, error) {
	s, err := survey(ctx, conn)
	if standby(err) {
		b.standby.Store(&s.run)
		if own := b.own.Load(); own != nil && own.run == s.run {
			b.pool.Report(own.id, sqlpool.Health{ReadOnly: true})
			b.own.CompareAndSwap(own, own.expired())
		}
	}
	return s, err
}

// expired returns a copy of s that no pin will trust.
func (s *site) expired() *site {
	old := *s.server
	old.surveyed = time.Time{}
	return &site{server: &old, id: s.id}
}

// settle makes s the server of b's own pool, unless another has replaced it. Locks there
// belong to the database that the pool starts in, whatever USE has done to conn since.
func (b *Backend) settle(conn *sql.Conn, s *server) (*site, error) {
	found := b.newSite(s, *b.home.Load())
	if err := b.admit(conn, found); err != nil {
		return found, err
	}
	standby := b.standby.Load() // before own, which is stored before this is cleared
	var before *server
	if own := b.own.Load(); own != nil {
		before = own.server
	}
	seenAsStandby := standby != nil && *standby == s.run
	s.promoted = promotion(before, s, seenAsStandby)
	b.own.Store(found)
	if seenAsStandby {
		b.standby.CompareAndSwap(standby, nil)
	}
	b.pool.Report(found.id, sqlpool.Health{Standbys: s.replicas})
	return found, nil
}

// promotion returns when s took over, given the last primary surveyed, if any.
// MariaDB keeps no such time, so there it takes a backend that saw the change.
func promotion(before, s *server, seenAsStandby bool) time.Time {
	sameRun := before != nil && before.run == s.run && !seenAsStandby
	switch told := !s.promoted.IsZero(); {
	case sameRun && (!told || s.surveyed.Sub(before.surveyed) < 2*surveyLife):
		// Some tools turn read_only off again and again, which promotes nothing.
		return before.promoted
	case !told && (seenAsStandby || before != nil && s.stoppedReplicating):
		return s.surveyed
	}
	return s.promoted
}
