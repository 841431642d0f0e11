package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *site) clientWithBackend(db *sql.DB, opts ...sqlbackend.Option) client {
	locker, err := advisory.New(sqlbackend.New(db, opts...))
	s.must(err)
	s.Cleanup(func() { locker.Close() })
	return client{Locker: locker, db: db}
}

func (s *site) inspect(c client, r advisory.Request) []advisory.Entry {
	s.Helper()
	entries, err := c.Inspect(s.timeout(slack), r)
	s.must(err)
	return entries
}

func TestDedicatedPoolOfOneServesEveryCall(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(s *site, dsn string) {
		db := s.open(dsn)
		db.SetMaxOpenConns(1)
		c := s.clientWithBackend(db, sqlbackend.Dedicated())
		wantAnswers := func(leading bool) {
			s.Helper()
			s.must(c.Ping(s.timeout(slack)))
			held, err := c.Held(s.timeout(slack), key(contested))
			s.must(err)
			entries, holds := s.inspect(c, key(contested)), c.Holds(key(contested))
			if held != leading || holds != leading || (len(entries) == 1) != leading {
				s.Fatalf("Held = %t, Holds = %t, Inspect = %+v; leading is %t", held, holds, entries, leading)
			}
		}
		rival := s.take(s.client(s.dsn), viaLock, key(bystander))
		wantAnswers(false)
		w := s.start(s.Context(), c, viaDo, key(bystander))
		s.awaitWaiter(bystander)
		wantAnswers(false)

		leader := s.take(c, viaLead, key(contested))
		wantAnswers(true)
		s.wantKept(rival)
		s.wantKept(s.granted(w, 0))
		s.wantKept(leader)
		wantAnswers(false)
		s.awaitNothingLeft()
	})
}

func TestInspectSaysWhoHoldsAndFromWhere(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	byDefault := fmt.Sprintf("billing %d@%s", os.Getpid(), host)
	onEachRoute(t, func(s *site, dsn string) {
		db, onlooker := s.open(testenv.WithParam(dsn, "application_name", "billing")), s.client(s.dsn)
		for want, option := range map[string]sqlbackend.Option{
			byDefault[:min(len(byDefault), 63)]: nil,
			"billing pod-7":                     sqlbackend.WithIdentity("pod-7"),
			`billing o'neil\?`:                  sqlbackend.WithIdentity("o'neil\\\n"),
			"billing":                           sqlbackend.WithIdentity(""),
		} {
			h := s.take(s.clientWithBackend(db, option), viaLead, key(contested))
			entries := s.inspect(onlooker, key(contested))
			if len(entries) != 1 || entries[0].Application != want || entries[0].Address != "127.0.0.1" {
				s.Errorf("Inspect = %+v, want %q at 127.0.0.1", entries, want)
			}
			s.wantKept(h)
		}
	})
}

func TestInspectKeepsAWaitsAgeAcrossSlices(t *testing.T) {
	t.Parallel()
	inEachStyle(t, allWaiters, func(s *site, st style) {
		c := s.client(s.dsn)
		h := s.take(c, viaLock, key(contested))
		ctx, leave := context.WithCancel(s.Context())
		defer leave()
		before := ask[time.Time](s, `SELECT clock_timestamp()`)
		w := s.start(ctx, s.client(s.dsn), st, key(contested))
		s.awaitWaiter(contested)
		queued := ask[time.Time](s, `SELECT clock_timestamp()`)
		s.stillWaiting(4*waitSlice, w)

		var entries []advisory.Entry
		s.eventually("the waiter to be listed", func() bool {
			entries = s.inspect(c, key(contested))
			return len(entries) == 2
		})
		if since := entries[1].WaitingSince; since.Before(before) || since.After(queued.Add(2*waitSlice)) {
			s.Errorf("the wait dates from %v, want between %v and %v", since, before, queued)
		}
		s.wantKept(h)
		s.wantKept(s.granted(w, 0))
	})
}

// The server lists locks first and sessions afterwards, and a slice can end in between.
func TestInspectKeepsAWaitsAgeAtTheEndOfASlice(t *testing.T) {
	onEachDriver(t, func(s *site) {
		const age = time.Hour
		c := s.client(s.dsn)
		s.take(c, viaLock, key(contested))
		conn := s.connect(sqlbackend.New(s.open(s.dsn)))
		s.repeat(func() error {
			_, err := conn.Wait(exclusive(contested)[0], time.Millisecond, age)
			return errors.Join(err, conn.Renew())
		})
		sightings := 0
		s.eventually("many sightings of the waiter", func() bool {
			for range 100 {
				for _, e := range s.inspect(c, key(contested))[1:] {
					if sightings++; time.Since(e.WaitingSince) < age/2 {
						s.Fatalf("sighting %d dates the wait from %v, want %v ago", sightings, e.WaitingSince, age)
					}
				}
			}
			return sightings >= 500
		})
	})
}
