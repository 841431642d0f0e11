//go:build unix

package fault

import (
	"slices"
	"syscall"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

// A fault returns when it is over, with its effect and whom it struck. It draws
// only from the rng, so that a seed fixes the schedule.
type fault func(*chaos, *victim) blow

// commonFaults apply to every product.
var commonFaults = map[string]fault{
	"terminate the holder of one key":        terminateHolders(1),
	"terminate the holders of some keys":     terminateHolders(slowKeys / 2),
	"terminate the holders of all slow keys": terminateHolders(slowKeys),
	"terminate every session":                func(c *chaos, _ *victim) blow { return during(sudden, everyone, c.terminateAll) },
	"reset the connections":                  func(_ *chaos, v *victim) blow { return during(sudden, v.alone(), v.network.Reset) },
	"cancel every statement": func(c *chaos, _ *victim) blow {
		return during(sudden, everyone, func() {
			for range 20 {
				c.product().cancelStatements()
				time.Sleep(5 * time.Millisecond)
			}
		})
	},
	"crash the server": func(c *chaos, _ *victim) blow {
		defer c.eventually("the operator to reconnect", func() bool { return c.admin.Ping() == nil })
		defer c.server.Start()
		return during(sudden, everyone, c.server.Crash)
	},
	"silence within the lease": func(c *chaos, v *victim) blow { return v.silence(upTo(c.rng, chaosLease)) },
	"silence past the lease":   func(c *chaos, v *victim) blow { return v.silence(chaosLease + upTo(c.rng, 3*chaosLease/2)) },
	"freeze within the lease":  func(c *chaos, v *victim) blow { return v.freeze(upTo(c.rng, chaosLease)) },
	"freeze past the lease":    func(c *chaos, v *victim) blow { return v.freeze(chaosLease + upTo(c.rng, 3*chaosLease/2)) },
	"kill a process": func(c *chaos, v *victim) blow {
		defer c.spawn(v)
		return during(fatal, v.alone(), func() {
			v.child.Signal(syscall.SIGKILL)
			if err := v.child.Wait(); err == nil || err.Error() != "signal: killed" {
				c.Errorf("the process had already ended: %v", err)
			}
		})
	},
}

var postgresFaults = map[string]fault{
	"restart the pooler":              func(c *chaos, _ *victim) blow { return during(sudden, c.on(c.pooled), c.pooled.pooler.Restart) },
	"fail over from a silent primary": func(c *chaos, _ *victim) blow { return c.failOver(silentFailover, nil) },
	"switch over":                     func(c *chaos, _ *victim) blow { return c.failOver(switchover, nil) },
	"switch over, one address late":   func(c *chaos, v *victim) blow { return c.failOver(switchover, v.route) },
}

func during(e effect, struck victims, strike func()) blow {
	from := thisMoment()
	strike()
	return blow{effect: e, from: from, to: thisMoment(), struck: struck}
}

// terminateHolders spares the sessions that wait, and those that the holders write on.
func terminateHolders(n int) fault {
	return func(c *chaos, _ *victim) blow {
		var pids []int
		for _, id := range c.rng.Perm(slowKeys)[:n] {
			pids = append(pids, c.sessionsOn(int64(id), true)...)
		}
		return during(sudden, everyone, func() { c.product().terminate(pids...) })
	}
}

func (v *victim) silence(d time.Duration) blow {
	return during(gradual, v.alone(), func() {
		v.network.Silence()
		time.Sleep(d)
		v.network.Restore()
	})
}

func (v *victim) freeze(d time.Duration) blow {
	return during(gradual, v.alone(), func() {
		v.child.Signal(syscall.SIGSTOP)
		time.Sleep(d)
		v.child.Signal(syscall.SIGCONT)
	})
}

// failOver promotes a new standby and moves every route to it, straggler (unless nil) too late.
func (c *chaos) failOver(e effect, straggler *route) blow {
	// bothUp outlasts the pause, which the server's clock may lengthen by a second.
	const bothUp = chaosLease*3/2 + time.Second
	old, standby := c.postgres, c.postgres.StartStandby(c.T)
	time.Sleep(chaosLease / 2) // for every Locker to have counted the standby
	routes := slices.DeleteFunc(slices.Clone(c.routes), func(r *route) bool { return r == straggler })

	arrivals := make(map[*route]<-chan moment)
	b := during(e, everyone, func() {
		if e == silentFailover {
			for _, r := range routes {
				r.wire.Silence()
				defer r.wire.Restore()
			}
		}
		standby.Promote()
		for _, r := range routes {
			c.move(r, standby.DSN(), e == silentFailover)
			arrivals[r] = c.firstAnswer(r, bothUp)
		}
		if time.Sleep(bothUp); straggler != nil {
			c.move(straggler, standby.DSN(), false)
			time.Sleep(chaosLease)
		}
		old.Remove()
	})
	c.server, c.postgres = standby, standby
	c.follow(standby.DSN())
	b.late, b.moved = c.on(straggler), make(map[victims]moment)
	for r, arrival := range arrivals {
		b.moved[c.on(r)] = receive(c.site, "an answer from the new primary", arrival, testenv.Timeout)
	}
	return b
}

// firstAnswer tells when a plain client's new connection is first served through
// r. On a busy machine a pooler takes most of a lease to follow its reload.
func (c *chaos) firstAnswer(r *route, limit time.Duration) <-chan moment {
	db := c.open(r.dsn)
	return async(func() moment {
		defer db.Close()
		for began := time.Now(); db.Ping() != nil && time.Since(began) < limit; {
			time.Sleep(10 * time.Millisecond)
		}
		return thisMoment()
	})
}
