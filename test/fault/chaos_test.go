//go:build unix

package fault

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

var (
	chaosDuration = flag.Duration("chaos.duration", 0, "the least time for which TestChaos strikes; it always deals every fault once")
	chaosSeed     = flag.Uint64("chaos.seed", 1, "the seed of TestChaos's faults and workloads")
	chaosGrants   = flag.Int("chaos.grants", 100, "the least number of confirmed grants that TestChaos accepts")
)

// chaosLease is the least there is, so that faults outlast it often.
const chaosLease = time.Second

// victim is a process and its network.
type victim struct {
	driver string
	proxy  *testenv.Proxy
	child  *testenv.Child
}

type chaos struct {
	*site
	server  *testenv.Server
	pooler  *testenv.PgBouncer
	rng     *rand.Rand
	dir     string
	victims []*victim
}

// faults each return when they are over. They draw only from rng, so a seed fixes the schedule.
var faults = map[string]func(*chaos, *victim){
	"terminate a holder": func(c *chaos, _ *victim) {
		c.exec(c.admin, `SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objid = $1`,
			chaosKeys-1-c.rng.IntN(slowKeys))
	},
	"terminate every session": func(c *chaos, _ *victim) { c.exec(c.admin, `SELECT pg_terminate_backend(pid)`+otherSessions) },
	"cancel every statement": func(c *chaos, _ *victim) {
		for range 20 {
			c.exec(c.admin, `SELECT pg_cancel_backend(pid)`+otherSessions)
			time.Sleep(5 * time.Millisecond)
		}
	},
	"crash the server": func(c *chaos, _ *victim) {
		c.server.Crash()
		c.server.Start()
		c.eventually("the operator to reconnect", func() bool { return c.admin.Ping() == nil })
	},
	"silence within the lease": func(c *chaos, v *victim) { v.silence(upTo(c.rng, chaosLease)) },
	"silence past the lease":   func(c *chaos, v *victim) { v.silence(chaosLease + upTo(c.rng, chaosLease)) },
	"freeze within the lease":  func(c *chaos, v *victim) { v.freeze(upTo(c.rng, chaosLease)) },
	"freeze past the lease":    func(c *chaos, v *victim) { v.freeze(chaosLease + upTo(c.rng, chaosLease)) },
	"kill a process": func(c *chaos, v *victim) {
		v.child.Signal(syscall.SIGKILL)
		if err := v.child.Wait(); err == nil || err.Error() != "signal: killed" {
			c.Errorf("the process had already ended: %v", err)
		}
		c.spawn(v)
	},
}

func (v *victim) silence(d time.Duration) {
	v.proxy.Silence()
	time.Sleep(d)
	v.proxy.Restore()
}

func (v *victim) freeze(d time.Duration) {
	v.child.Signal(syscall.SIGSTOP)
	time.Sleep(d)
	v.child.Signal(syscall.SIGCONT)
}

func (c *chaos) spawn(v *victim) {
	v.child = testenv.StartChild(c.T, "chaos worker", v.driver, v.proxy.DSN(), chaosLease.String(), c.dir, strconv.FormatUint(c.rng.Uint64(), 10))
}

// TestChaos has one process for each driver and route. It keeps both cores busy, so it is not parallel.
func TestChaos(t *testing.T) {
	server := testenv.StartServer(t, "log_min_messages=panic")
	c := &chaos{site: newSite(t, "postgres", server.DSN()), server: server, rng: rand.New(rand.NewPCG(*chaosSeed, 0)), dir: t.TempDir()}
	c.must(os.WriteFile(filepath.Join(c.dir, cellsFile), make([]byte, chaosKeys*cellSize), 0o600))
	c.pooler = testenv.NewPgBouncer(t, c.dsn, testenv.TransactionMode, "server_login_retry=0.2", "default_pool_size=40")
	for _, driver := range testenv.Drivers {
		for _, dsn := range []string{c.dsn, c.pooler.DSN} {
			v := &victim{driver: driver, proxy: c.proxy(dsn)}
			c.spawn(v)
			c.victims = append(c.victims, v)
		}
	}
	c.eventually("work to begin", func() bool { return len(c.locks()) > 0 })

	began := time.Now()
	dealt := c.strike(*chaosDuration)
	elapsed := time.Since(began)
	c.windDown()

	grants, losses := c.checkHistories()
	t.Logf("seed %d, %v: %d confirmed grants (%.0f a second), %d losses reported, %d faults (each of %d kinds %d times)",
		*chaosSeed, elapsed.Round(time.Second), grants, float64(grants)/elapsed.Seconds(), losses, dealt, len(faults), dealt/len(faults))
	if grants < *chaosGrants || losses == 0 {
		t.Errorf("want at least %d grants, and a loss to show that the faults struck", *chaosGrants)
	}
}

// strike deals every fault once in a shuffled order, and again until d has passed.
func (c *chaos) strike(d time.Duration) (dealt int) {
	deck := slices.Sorted(maps.Keys(faults))
	for began := time.Now(); dealt == 0 || time.Since(began) < d; {
		c.rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, name := range deck {
			time.Sleep(200*time.Millisecond + upTo(c.rng, time.Second))
			faults[name](c, c.victims[c.rng.IntN(len(c.victims))])
			c.pooler.Revive()
			dealt++
		}
	}
	return dealt
}

// windDown checks that every process still works, and then that it leaves nothing.
func (c *chaos) windDown() {
	// The last fault's cancel requests may still be on their way.
	time.Sleep(chaosLease)
	for _, v := range c.victims {
		v.child.Send("stop")
	}
	c.pooler.Revive()
	for _, v := range c.victims {
		v.child.Expect("stopped")
	}
	c.awaitNothingLeft()
	for _, v := range c.victims {
		v.child.CloseInput()
		c.must(v.child.Wait()) // it fails if a goroutine or a borrowed connection is left
	}
}

func (c *chaos) checkHistories() (grants, losses int) {
	files, err := filepath.Glob(filepath.Join(c.dir, historyPattern))
	c.must(err)
	var confirmed [chaosKeys][]span
	for _, file := range files {
		history, err := os.ReadFile(file)
		c.must(err)
		for ; len(history) >= spanSize; history = history[spanSize:] { // SIGKILL may cut the last one short
			s := decodeSpan(history)
			switch {
			case s.first && s.confirmed:
				grants++
			case s.first:
				losses++
			}
			if s.confirmed {
				confirmed[s.key] = append(confirmed[s.key], s)
			}
		}
	}
	for k, spans := range confirmed {
		if violations := checkHistory(spans); len(violations) > 0 {
			c.Errorf("key %d has %d violations in %d spans, first: %s", k, len(violations), len(spans), violations[0])
		}
	}
	return grants, losses
}
