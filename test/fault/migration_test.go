//go:build unix

package fault

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// toCents is a migration that must not run twice. Its one statement takes as long as condition does.
func toCents(ctx context.Context, c client, table, condition string) error {
	return c.DoConn(ctx, c.db, key(contested), func(ctx context.Context, conn *sql.Conn) error {
		var version int
		if err := conn.QueryRowContext(ctx, `SELECT version FROM `+table).Scan(&version); err != nil || version == 2 {
			return err
		}
		_, err := conn.ExecContext(ctx, `UPDATE `+table+` SET amount = amount * 100, version = 2 WHERE `+condition)
		return err
	})
}

func init() {
	testenv.Role("migrator", func(args []string) error {
		c, err := childClient(args)
		if err != nil {
			return err
		}
		return toCents(context.Background(), c, args[3], args[4])
	})
}

func TestKilledMigrationIsAppliedOnce(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		table := s.product().createTable("price", "amount int, version int")
		s.exec(s.admin, `INSERT INTO `+table+` VALUES (5, 1)`)
		slowly := s.product().sleepSQL(2 * defaultGrace) // the grace alone would not be enough
		child := s.startChild("migrator", s.dsn, defaultLease, table, slowly)
		s.eventually("the UPDATE", func() bool { return s.product().running(slowly) })
		child.Kill()

		s.must(toCents(s.timeout(testenv.Timeout), s.client(s.dsn), table, "true"))
		if s.product().running(slowly) {
			s.Error("the successor ran beside the killed migrator's statement")
		}
		s.awaitNothingLeft()
		if amount := ask[int](s, `SELECT amount FROM `+table); amount != 500 {
			s.Errorf("5 became %d, want 500", amount)
		}
	})
}

func TestTerminatedMigrationFailsAndSaysThatItsLockIsLost(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		c := s.client(s.dsn)
		h := s.take(c, viaDoConn, key(contested))
		s.terminate(s.holderOf(contested))
		if _, err := h.conn.ExecContext(h.ctx, `SELECT 1`); err == nil {
			s.Error("a statement ran after the lock had ended")
		}
		s.wantError("DoConn", h.end(), advisory.ErrLost)
		s.wantWorking(c, viaDoConn)
		s.awaitNothingLeft()
	})
}

func TestWaitersDoNotStallAMigrationsIndexBuild(t *testing.T) {
	t.Parallel()
	inEachStyle(t, []style{viaDo, viaDoTx, viaDoConn}, func(s *site, st style) {
		s.create(`CREATE TABLE scratch.items AS SELECT generate_series(1, 100) AS id`)
		h := s.take(s.client(s.dsn), viaDoConn, key(contested))
		w := s.startBehind(s.watchedClient(s.dsn), st, key(contested))
		// The first build meets the start of the wait, and the second its steady state.
		for _, name := range []string{"early", "late"} {
			_, err := h.conn.ExecContext(s.timeout(2*time.Second+slack), `CREATE INDEX CONCURRENTLY `+name+` ON scratch.items (id)`)
			s.must(err)
			s.stillWaiting(heartbeat, w)
		}
		if valid := ask[int](s, `SELECT count(*) FROM pg_index WHERE indrelid = 'scratch.items'::regclass AND indisvalid`); valid != 2 {
			s.Errorf("%d valid indexes, want 2", valid)
		}
		s.wantKept(h)
		s.wantKept(s.granted(w, heartbeat))
	})
}

func TestDoConnRefusesTransactionPoolingAndAPoolOfOne(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		single := s.client(s.dsn)
		single.db.SetMaxOpenConns(1)
		for name, c := range map[string]client{
			"transaction pooling": s.client(testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode)),
			"a pool of one":       single,
		} {
			s.wantError("DoConn with "+name, s.refused(s.start(s.Context(), c, viaDoConn, key(contested)), time.Second), advisory.ErrUnsupported)
			s.wantHeld()
		}
		s.wantWorking(s.client(testenv.StartPgBouncer(s.T, s.dsn, testenv.SessionMode)), viaDoConn)
		s.wantHeld()
	})
}
