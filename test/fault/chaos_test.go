//go:build unix

package fault

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

var (
	chaosDuration = flag.Duration("chaos.duration", 0, "the least time for which TestChaos strikes; it always deals every fault once")
	chaosSeed     = flag.Uint64("chaos.seed", 1, "the seed of TestChaos's faults and workloads")
	chaosGrants   = flag.Int("chaos.grants", 100, "the least number of confirmed grants that TestChaos accepts")
)

// victim is a process, which is replaced when it is killed.
type victim struct {
	number uint8
	driver string
	route  *route
	// network is the first leg of the route, and this process's alone.
	network *testenv.Proxy
	child   *testenv.Child
}

func (v *victim) alone() victims { return 1 << v.number }

type chaos struct {
	*site
	server restartable
	// On PostgreSQL, postgres is server, and pooled is one of routes.
	postgres *testenv.Server
	pooled   *route

	faults  map[string]fault
	routes  []*route
	victims []*victim
	rng     *rand.Rand
	dir     string
	blows   []blow
}

// TestChaos has one process for each driver and route. It is judged by the clock, so it is not parallel.
func TestChaos(t *testing.T) {
	t.Run("postgres", func(t *testing.T) {
		server := testenv.StartServer(t, "log_min_messages=panic", "wal_keep_size=64MB")
		c := newChaos(t, "postgres", server)
		maps.Copy(c.faults, postgresFaults)
		c.postgres, c.pooled = server, c.addRoute(true, "default_pool_size=60", "max_client_conn=400")
		for _, driver := range testenv.Drivers {
			c.addVictim(driver, c.addRoute(false))
			c.addVictim(driver, c.pooled)
		}
		c.run(guardedBook, connectionBook)
	})
	t.Run(testenv.MySQLDriver, func(t *testing.T) {
		c := newChaos(t, testenv.MySQLDriver, testenv.StartMySQL(t))
		for range 4 {
			c.addVictim(c.driver, c.addRoute(false))
		}
		c.run(connectionBook)
	})
}

func newChaos(t *testing.T, driver string, server restartable) *chaos {
	c := &chaos{
		site: newSite(t, driver, server.DSN()), server: server, faults: maps.Clone(commonFaults),
		rng: rand.New(rand.NewPCG(*chaosSeed, 0)), dir: t.TempDir(),
	}
	db := c.open(c.dsn)
	c.exec(db, createLedger)
	c.exec(db, indexLedger)
	c.must(db.Close())
	return c
}

func (c *chaos) addRoute(pooled bool, poolerSettings ...string) *route {
	r := c.route(pooled, poolerSettings...)
	c.routes = append(c.routes, r)
	return r
}

func (c *chaos) addVictim(driver string, r *route) {
	v := &victim{number: uint8(len(c.victims)), driver: driver, route: r, network: r.wire}
	if r.pooler != nil {
		v.network = c.proxy(r.dsn)
	}
	c.victims = append(c.victims, v)
	c.spawn(v)
}

// on returns the processes that use r.
func (c *chaos) on(r *route) (users victims) {
	for _, v := range c.victims {
		if v.route == r {
			users |= v.alone()
		}
	}
	return users
}

func (c *chaos) spawn(v *victim) {
	v.child = testenv.StartChild(c.T, "chaos worker", v.driver, v.network.DSN(), chaosLease.String(),
		c.dir, fmt.Sprint(c.rng.Uint64()), fmt.Sprint(v.number), fmt.Sprint(v.route.pooler != nil))
}

// run takes the books of the ledger that the workers can write in.
func (c *chaos) run(books ...int) {
	c.eventually("work to begin", func() bool { return len(c.locks()) > 0 })
	began := time.Now()
	dealt := c.strike(*chaosDuration)
	c.Logf("seed %d, %v: %d faults (each of %d kinds %d times)", *chaosSeed, time.Since(began).Round(time.Second), dealt, len(c.faults), dealt/len(c.faults))
	c.windDown()

	spans := readDiaries[span](c.site, c.dir, spanFiles)
	c.checkWorkload(spans)
	c.checkOverlaps(spans)
	for _, book := range books {
		c.checkLedger(book)
	}
}

// strike deals every fault once in a shuffled order, and again until d has passed.
func (c *chaos) strike(d time.Duration) (dealt int) {
	deck := slices.Sorted(maps.Keys(c.faults))
	for began := time.Now(); dealt == 0 || time.Since(began) < d; {
		c.rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, name := range deck {
			rested := thisMoment()
			time.Sleep(300*time.Millisecond + upTo(c.rng, time.Second))
			c.revivePooler(rested)
			b := c.faults[name](c, c.victims[c.rng.IntN(len(c.victims))])
			c.blows = append(c.blows, b)
			c.revivePooler(b.from)
			dealt++
		}
	}
	return dealt
}

// revivePooler logs a pooler's own death as one more fault. It was alive at since.
func (c *chaos) revivePooler(since moment) {
	if c.pooled != nil && c.pooled.pooler.Revive() {
		c.blows = append(c.blows, blow{effect: sudden, from: since, to: thisMoment(), struck: c.on(c.pooled)})
	}
}

// windDown checks that every process still works, and then that it leaves nothing.
func (c *chaos) windDown() {
	// The last fault's cancel requests may still be on their way.
	since := thisMoment()
	time.Sleep(chaosLease)
	for _, v := range c.victims {
		v.child.Send("stop")
	}
	c.revivePooler(since)
	for _, v := range c.victims {
		v.child.Expect("stopped")
	}
	c.awaitNothingLeft()
	for _, v := range c.victims {
		v.child.CloseInput()
		c.must(v.child.Wait()) // it fails if a goroutine or a borrowed connection is left
	}
}

// checkWorkload fails a run that had too little to judge.
func (c *chaos) checkWorkload(spans []span) {
	var grants, losses, killed, tokens int
	byStyle := make(map[string]int)
	for _, s := range spans {
		switch {
		case !s.First:
			continue
		case s.Confirmed:
			grants++
			byStyle[chaosStyles[s.Style].name]++
		case s.Ended == 0:
			killed++
		default:
			losses++
		}
		if s.Token != 0 {
			tokens++
		}
	}
	c.Logf("%d confirmed grants %v, %d losses, %d holders killed at work, %d tokens", grants, byStyle, losses, killed, tokens)
	if grants < *chaosGrants || len(byStyle) < len(chaosStyles) || tokens == 0 || losses == 0 {
		c.Errorf("want at least %d grants, one in each style, a token, and a loss to show that the faults struck", *chaosGrants)
	}
}

func (c *chaos) checkOverlaps(spans []span) {
	e := evidence{blows: c.blows, stalls: readDiaries[stall](c.site, c.dir, stallFiles)}
	v := e.judge(spans)
	for _, kind := range overlapKinds {
		c.Logf("%6d overlaps from %s", v.overlaps[kind], kind)
	}
	if c.postgres != nil {
		prompt := slices.DeleteFunc(slices.Clone(e.blows), func(b blow) bool { return b.effect != switchover || b.late != 0 })
		c.Logf("in %d switchovers every address moved in time; the processes stalled %d times", len(prompt), len(e.stalls))
	}
	if len(v.violations) == 0 {
		return
	}
	c.Errorf("%d violations, of which the first follow", len(v.violations))
	for _, violation := range v.violations[:min(len(v.violations), 10)] {
		c.Log(violation)
	}
	for _, b := range e.blows {
		c.Logf("fault %+v", b)
	}
	c.Logf("stalls %+v", e.stalls)
}

// checkLedger reads the last primary, which has every commit that outlived the failovers.
func (c *chaos) checkLedger(book int) {
	var commits, stale int
	c.must(c.open(c.dsn).QueryRow(fmt.Sprintf(`SELECT coalesce(sum(uses), 0), coalesce(sum(uses - 1), 0)
		FROM (SELECT count(*) AS uses FROM ledger WHERE book = %d GROUP BY k, n) AS numbers`, book)).Scan(&commits, &stale))
	name := map[int]string{guardedBook: "under Guard", connectionBook: "under DoTx and DoConn"}[book]
	c.Logf("%d commits %s, %d of them stale", commits, name, stale)
	if commits == 0 || stale > 0 {
		c.Errorf("want some commits %s, and none stale", name)
	}
}
