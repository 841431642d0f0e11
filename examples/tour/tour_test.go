package main

import (
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/conformance/pgtest"
)

var transcript = `
1. A job that must not run twice: a lock that ends at release, or with its lease
   the first caller holds "test lock"
   a second is refused: lockkit: TryDo "test lock" (key 6441877703087836728): held by another owner
   a different lock is granted
   afterwards "test lock" can be taken again

2. One scheduler among replicas (CRC32 key 3379800295)
   this replica takes "lock-1"
   this replica takes again "lock-1"
   another process sees held=true
   it releases everything
   another process sees held=false
   the same code on memory.Always:
   this replica takes "lock-1"
   this replica takes again "lock-1"
   another process sees held=false
   it releases everything
   another process sees held=false
   the same code on memory.Never:
   this replica stands by

3. A serial queue per task: a lock that ends with its transaction
` + strings.Repeat("   workers inside task 1: 1\n     task 2 runs alongside\n", 4) + `
4. Replicas that start together migrate one at a time: a lock that ends with its connection
` + strings.Repeat("   a replica begins\n     and ends\n", 3)

// screen is written by workers that only the database orders, which the race
// detector cannot see.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func mysqlURL(t testing.TB) string {
	c, err := mysql.ParseDSN(mysqltest.DSN(t))
	if err != nil {
		t.Fatal(err)
	}
	return (&url.URL{Scheme: "mysql", User: url.UserPassword(c.User, c.Passwd), Host: c.Addr, Path: c.DBName}).String()
}

func TestTourTellsTheSameStoryOnEveryBackend(t *testing.T) {
	for name, dsn := range map[string]func(testing.TB) string{
		"the in-memory fake": func(testing.TB) string { return "" }, "PostgreSQL": pgtest.DSN, "MySQL": mysqlURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out screen
			if err := run(&out, dsn(t)); err != nil {
				t.Fatal(err)
			}
			heading, rest, _ := strings.Cut(out.text.String(), "\n")
			if !strings.Contains(heading, "Running on "+name) || rest != transcript {
				t.Errorf("it printed:\n%s\nwant:\n%s", out.text.String(), transcript)
			}
		})
	}
}

func TestMalformedURLDoesNotShowItsPassword(t *testing.T) {
	for _, scheme := range []string{"postgres", "mysql"} {
		err := run(new(screen), scheme+"://app:hunter2@127.0.0.1:port/app")
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "DATABASE_URL") {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
}
