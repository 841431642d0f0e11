// Tour shows three everyday jobs for advisory locks. It runs on the in-memory
// fake, or on PostgreSQL when DATABASE_URL is set.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/lib/pq"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
)

// tour is where the jobs run. Each Locker that they make acts as a process of its own.
type tour struct {
	out     io.Writer
	backend backend.Backend
	db      *sql.DB
}

func main() {
	if err := run(os.Stdout, os.Getenv("DATABASE_URL")); err != nil {
		fmt.Fprintln(os.Stderr, "tour:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, dsn string) error {
	t := tour{out: out}
	if dsn == "" {
		t.say("Running on the in-memory fake. Set DATABASE_URL to use PostgreSQL.")
		fake := memory.New()
		t.backend, t.db = fake, fake.OpenDB(nil)
	} else {
		t.say("Running on PostgreSQL.")
		connector, err := pq.NewConnector(dsn)
		if err != nil { // its text may quote the password
			return errors.New("DATABASE_URL is not a URL or key=value string that lib/pq accepts")
		}
		t.db = sql.OpenDB(connector)
		t.backend = sqlbackend.New(t.db)
	}
	defer t.db.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, job := range []func(context.Context) error{t.runOnce, t.oneScheduler, t.serialQueue} {
		if err := job(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t tour) say(format string, args ...any) { fmt.Fprintf(t.out, format+"\n", args...) }
