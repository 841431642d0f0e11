// Tour shows the three kinds of lock at everyday jobs. It runs on the in-memory
// fake, or on the PostgreSQL or mysql:// server that DATABASE_URL names.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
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
	var err error
	switch {
	case dsn == "":
		t.say("Running on the in-memory fake. Set DATABASE_URL to use PostgreSQL or MySQL.")
		fake := memory.New()
		t.backend, t.db = fake, fake.OpenDB(nil)
	case strings.HasPrefix(dsn, "mysql://"):
		t.say("Running on MySQL.")
		t.db, err = openMySQL(dsn)
		t.backend = mysqlbackend.New(t.db) // of the code that uses lockkit, only this line differs
	default:
		t.say("Running on PostgreSQL.")
		t.db, err = openPostgres(dsn)
		t.backend = sqlbackend.New(t.db)
	}
	if err != nil {
		return err
	}
	defer t.db.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, job := range []func(context.Context) error{t.runOnce, t.oneScheduler, t.serialQueue, t.migrateOnce} {
		if err := job(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t tour) say(format string, args ...any) { fmt.Fprintf(t.out, format+"\n", args...) }
