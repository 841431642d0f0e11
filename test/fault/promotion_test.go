package fault

import (
	"testing"
	"time"

	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

// wantPromoted checks what a process that starts now is told, on each driver.
// Zero bounds stand for never.
func (s *site) wantPromoted(when, dsn string, earliest, latest time.Time) {
	s.Helper()
	for _, driver := range testenv.Drivers {
		db := testenv.Open(s.T, driver, dsn)
		c := s.connect(sqlbackend.New(db))
		if got := c.Origin().Promoted; got.Before(earliest) || got.After(latest) {
			s.Errorf("%s, on %s: Promoted = %v, want from %v to %v", when, driver, got, earliest, latest)
		}
		s.cycle(c, exclusive(contested))
		s.must(c.Close())
		s.must(db.Close())
	}
}

func (s *site) wantNeverPromoted(when string) {
	s.Helper()
	s.wantPromoted(when, s.dsn, time.Time{}, time.Time{})
	s.wantPromoted(when, ordinaryRole(s.dsn), time.Time{}, time.Time{})
}

// restartInEveryWay checks that no start, and no checkpoint after it, looks like a promotion.
func (s *site) restartInEveryWay(server *testenv.Server) {
	s.Helper()
	s.admin.SetMaxIdleConns(0)
	for when, restart := range map[string]func(){"a restart": server.Restart, "a crash": func() { server.Crash(); server.Start() }} {
		s.exec(s.admin, `CREATE TABLE written (); DROP TABLE written`)
		restart()
		s.wantNeverPromoted("after " + when)
		s.exec(s.admin, `CHECKPOINT`)
		s.wantNeverPromoted("after " + when + " and a checkpoint")
	}
}

func TestServerThatStartedAsAPrimaryWasNeverPromoted(t *testing.T) {
	t.Parallel()
	server := testenv.StartServer(t)
	s := newSite(t, "postgres", server.DSN())
	s.wantNeverPromoted("when new")
	s.restartInEveryWay(server)
}

const checkpointDoneSQL = `SELECT timeline_id = 2 FROM pg_control_checkpoint()`

func TestPromotionIsDatedWhileItsEvidenceLasts(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string]string{
		"quiet": `SELECT`,
		// The first checkpoint spreads its writes over minutes.
		"with a slow checkpoint": `CREATE TABLE filler AS SELECT generate_series(1, 20000)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := testenv.StartServer(t)
			standby := old.StartReplica(t)
			primary, s := newSite(t, "postgres", old.DSN()), newSite(t, "postgres", standby.DSN())
			primary.exec(primary.admin, writes)
			written := ask[string](primary, `SELECT pg_current_wal_lsn()::text`)
			s.eventually("the replay", func() bool { return ask[bool](s, `SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn`, written) })
			time.Sleep(2 * time.Second) // so that neither the start nor the replay passes for the promotion

			earliest := time.Now()
			standby.Promote()
			latest := time.Now().Add(1500 * time.Millisecond) // the control file counts in seconds
			ordinary, early := ordinaryRole(s.dsn), sqlbackend.New(s.open(s.dsn))
			first := s.connect(early)
			s.wantPromoted("at once", ordinary, earliest, latest)
			time.Sleep(time.Until(latest))
			s.wantPromoted("a little later", ordinary, earliest, latest)
			if done := ask[bool](s, checkpointDoneSQL); done != (name == "quiet") {
				s.Logf("the first checkpoint is done: %v, so one of the two signs was not tested", done)
			}

			s.exec(s.admin, `CHECKPOINT`)
			s.exec(s.admin, `CHECKPOINT`)
			s.wantPromoted("after more checkpoints", s.dsn, earliest, latest)
			s.wantPromoted("after more checkpoints, for an ordinary role", ordinary, earliest, time.Now().Add(1500*time.Millisecond))
			if again := s.connect(early).Origin().Promoted; !again.Equal(first.Origin().Promoted) {
				s.Errorf("one backend's answer went from %v to %v", first.Origin().Promoted, again)
			}
			if name == "quiet" {
				s.restartInEveryWay(standby)
			}
		})
	}
}

func TestDeniedFunctionsFailNoLock(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		for _, function := range []string{"pg_stat_get_wal_senders", "pg_control_checkpoint", "pg_last_wal_replay_lsn", "pg_stat_get_activity"} {
			s.step(function, func(s *site) {
				earlier := sqlbackend.New(s.open(ordinaryRole(s.dsn)))
				pinned := s.connect(earlier)
				s.takeAll(pinned, exclusive(bystander))
				s.revoke(function)
				s.wantPromoted("when denied", ordinaryRole(s.dsn), time.Time{}, time.Time{})
				if function == "pg_stat_get_wal_senders" {
					time.Sleep(time.Second) // the next pin then asks for the standbys too
				}
				s.cycle(s.connect(earlier), exclusive(contested))
				s.must(pinned.Renew())
				s.must(pinned.Renew())
				s.wantHeld(bystander)
			})
		}
	})
}

func TestRestoredServerWasNeverPromoted(t *testing.T) {
	t.Parallel()
	original := testenv.StartServer(t)
	restored := original.StartReplica(t)
	source, s := newSite(t, "postgres", original.DSN()), newSite(t, "postgres", restored.DSN())
	s.admin.SetMaxIdleConns(0)

	// A standby with WAL that it has not replayed stands in for a backup and its archive.
	s.exec(s.admin, `SELECT pg_wal_replay_pause()`)
	s.eventually("the pause", func() bool { return ask[string](s, `SELECT pg_get_wal_replay_pause_state()`) == "paused" })
	point := ask[string](source, `SELECT pg_create_restore_point('point')::text`)
	source.exec(source.admin, `CREATE TABLE mistake ()`)
	s.eventually("the WAL", func() bool { return ask[bool](s, `SELECT pg_last_wal_receive_lsn() > $1::pg_lsn`, point) })
	for _, setting := range []string{`primary_conninfo = ''`, `recovery_target_name = point`, `recovery_target_action = promote`} {
		s.exec(s.admin, `ALTER SYSTEM SET `+setting)
	}
	restored.Restart()
	s.eventually("the end of the restore", func() bool { return ask[bool](s, `SELECT NOT pg_is_in_recovery()`) })
	if !ask[bool](s, checkpointDoneSQL) {
		s.Fatal("the restore began no new timeline")
	}
	s.wantNeverPromoted("after a restore")
	s.exec(s.admin, `CHECKPOINT`)
	s.wantNeverPromoted("after a restore and a checkpoint")
}
