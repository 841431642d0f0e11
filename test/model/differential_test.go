package model

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	deadlockTimeout = time.Millisecond
	// stepTimeout is met only by a difference, but then on each of rapid's reruns.
	stepTimeout = 10 * time.Second
)

func TestFakeMatchesPostgres(t *testing.T) {
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		pg := openPostgres(t, driver, startPostgres(t))
		seen := map[string]int{}
		rapid.Check(t, func(t *rapid.T) {
			var script []step
			seeds := rapid.SliceOfN(rapid.Uint64(), 60, 120).Draw(t, "seeds")
			tangled := rapid.Bool().Draw(t, "tangled")
			rapid.SyncTest(t, func(t *rapid.T) { script = playOnFake(t, seeds, tangled) })
			replay(t, pg, script)
			tally(seen, script)
		})
		seen["reordered"] = int(pg.reordered.Load())
		t.Logf("calls compared: %v", seen)
		if t.Failed() || flag.Lookup("rapid.seed").Value.String() != defaultSeed {
			return
		}
		for _, rare := range []string{
			"wait: ok [true] after pending", "wait: ok [false] after pending", "wait: ok [false]", "wait: deadlock",
			"lock: ok [true] after pending", "lock: ok [false]", "lock: deadlock", "lock: under REPE", "lock: 25P02",
			"exec: 3B001", "commit: committed false", "terminate: lock lost", "reordered",
		} {
			if seen[rare] == 0 {
				t.Errorf("no script reached %q, only %q", rare, slices.Sorted(maps.Keys(seen)))
			}
		}
	})
}

// playOnFake turns seeds into steps, and records the state after each.
func playOnFake(t *rapid.T, seeds []uint64, tangled bool) (script []step) {
	fake := memory.New()
	fake.SetDeadlockTimeout(deadlockTimeout)
	w := &world{server: server{Backend: fake, db: fake.OpenDB(nil), terminate: func(pid int) error {
		fake.Terminate(pid)
		return nil
	}}}
	defer w.db.Close()
	defer w.close()

	c := chooser{world: w, tangled: tangled}
	for i, seed := range seeds {
		// rapid favours small numbers, and so repeats them.
		s, ok := c.choose(seed + uint64(i)<<32)
		if !ok {
			continue
		}
		w.start(s)
		time.Sleep(time.Second)
		synctest.Wait()
		var err error
		if s.want, err = w.observe(); err != nil {
			t.Fatal(err)
		}
		c.now = s.want
		script = append(script, s)
	}
	return script
}

func replay(t *rapid.T, pg *postgres, script []step) {
	w := &world{server: pg.server}
	defer w.close()
	for i, s := range script {
		pg.forget(int(w.actors[s.actor].pid.Load()))
		w.start(s)
		if got, err := awaitState(pg, w, s.want); err != nil {
			var steps strings.Builder
			for _, s := range script[:i+1] {
				fmt.Fprintf(&steps, "%v\n\t%v\n", s, s.want)
			}
			t.Fatalf("%v\n%sbut PostgreSQL:\n\t%v", err, &steps, got)
		}
	}
}

// awaitState returns once PostgreSQL is at rest in the state that the fake reached.
func awaitState(pg *postgres, w *world, want state) (state, error) {
	unchecked := func(e entry) bool { return !e.granted && !pg.hasChecked(int(w.actors[e.actor].pid.Load()), e.Key) }
	for start := time.Now(); ; {
		outcomes := w.outcomes()
		wrong := time.Since(start) > stepTimeout
		for i, got := range outcomes {
			wrong = wrong || got != pending && got != want.outcomes[i]
		}
		if !wrong && (outcomes != want.outcomes || slices.ContainsFunc(want.entries, unchecked)) {
			select {
			case <-w.stirred:
			case <-time.After(time.Second):
			}
			continue
		}
		got, err := w.observe()
		switch {
		case err != nil:
			return got, err
		case wrong:
			return got, errors.New("the fake differs from PostgreSQL")
		case got.String() == want.String():
			return got, nil
		}
	}
}

// tally counts each kind of call by how it ended.
func tally(seen map[string]int, script []step) {
	var before state
	var calls [allActors]op
	for _, s := range script {
		if s.op != opCancel {
			calls[s.actor] = s.op
		}
		for i, result := range s.want.outcomes {
			switch {
			case result == pending:
			case before.outcomes[i] == pending:
				seen[fmt.Sprintf("%s: %s after pending", calls[i], result)]++
			case i == s.actor:
				seen[fmt.Sprintf("%s: %s", calls[i], result)]++
			}
		}
		before = s.want
	}
}
