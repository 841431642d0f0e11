package bench

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	holdsPerTurn = 100
	workInside   = 2 * time.Millisecond
)

func init() { testenv.Role("contender", contend) }

// contend takes one key many times, in the way named on each line of its
// input, and prints when each hold began and ended.
func contend(args []string) error {
	db, err := sql.Open(args[0], args[1])
	if err != nil {
		return err
	}
	lockerDB, err := sql.Open(args[0], args[2])
	if err != nil {
		return err
	}
	locker, err := advisory.New(sqlbackend.New(lockerDB))
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	lock, err := conn.PrepareContext(ctx, `SELECT pg_advisory_lock(1)`)
	if err != nil {
		return err
	}
	unlock, err := conn.PrepareContext(ctx, `SELECT pg_advisory_unlock(1)`)
	if err != nil {
		return err
	}

	var log []byte
	work := func(context.Context) error {
		began := time.Now()
		time.Sleep(workInside)
		log = fmt.Appendln(log, began.UnixNano(), time.Now().UnixNano())
		return nil
	}
	ways := map[string]func() error{
		"lockkit": func() error { return locker.Do(ctx, advisory.Name("hot"), work) },
		"tuned": func() error {
			_, locked := lock.ExecContext(ctx)
			worked := work(ctx)
			_, unlocked := unlock.ExecContext(ctx)
			return cmp.Or(locked, worked, unlocked)
		},
	}
	for {
		var way string
		if _, err := fmt.Scanln(&way); err != nil {
			return locker.Close()
		}
		for range holdsPerTurn {
			if err := ways[way](); err != nil {
				return err
			}
		}
		os.Stdout.Write(log)
		log = log[:0]
	}
}

// handoffs returns the microseconds from the end of one process's work to the start of the next's.
func handoffs(r rig, children []*testenv.Child, way string) []float64 {
	type hold struct{ child, began, ended int64 }
	var holds []hold
	for _, child := range children {
		child.Send(way)
	}
	for i, child := range children {
		for range holdsPerTurn {
			h := hold{child: int64(i)}
			_, err := fmt.Sscan(child.ReadLine(), &h.began, &h.ended)
			r.must(err)
			holds = append(holds, h)
		}
	}
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.began, b.began) })
	var gaps []float64
	for i, next := range holds[1:] {
		if next.child != holds[i].child {
			gaps = append(gaps, micros(time.Duration(next.began-holds[i].ended)))
		}
	}
	return gaps
}

// Lower is better here: the ratios are of lockkit's delay to a blocking pg_advisory_lock's.
func BenchmarkHandoff(b *testing.B) {
	run(b, "processes=3", func(r rig) {
		var children []*testenv.Child
		for range 3 {
			children = append(children, testenv.StartChild(r, "contender", r.driver, r.dsn, cmp.Or(r.lockerDSN, r.dsn)))
		}
		var ours, theirs, medians []float64
		for range *turns {
			a, b := handoffs(r, children, "lockkit"), handoffs(r, children, "tuned")
			ours, theirs = append(ours, a...), append(theirs, b...)
			medians = append(medians, percentile(a, 50)/percentile(b, 50))
		}
		reportRatios(r.B, medians, "p50-ratio")
		report(r.B, percentile(ours, 99)/percentile(theirs, 99), "p99-ratio")
		report(r.B, percentile(ours, 50), "p50-µs")
		report(r.B, percentile(ours, 99), "p99-µs")
	})
}
