package main

import (
	"strings"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
)

var transcript = `
1. A job that must not run twice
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

3. A serial queue per task
` + strings.Repeat("   workers inside task 1: 1\n     task 2 runs alongside\n", 4)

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

func TestTourTellsTheSameStoryOnBothBackends(t *testing.T) {
	for name, dsn := range map[string]string{"the in-memory fake": "", "PostgreSQL": pgtest.DSN(t)} {
		var out screen
		if err := run(&out, dsn); err != nil {
			t.Fatalf("on %s: %v", name, err)
		}
		heading, rest, _ := strings.Cut(out.text.String(), "\n")
		if !strings.Contains(heading, "Running on "+name) || rest != transcript {
			t.Errorf("on %s it printed:\n%s\nwant:\n%s", name, out.text.String(), transcript)
		}
	}
}

func TestMalformedURLDoesNotShowItsPassword(t *testing.T) {
	err := run(new(screen), "postgres://app:hunter2@127.0.0.1:port/app")
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "DATABASE_URL") {
		t.Errorf("got %v", err)
	}
}
