//go:build unix

package fault

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	chaosKeys = 512
	// slowKeys, the first ones, are held for long enough that every fault finds a holder and a waiter.
	slowKeys = mysqlKeysWatched
	// hotKeys, the next ones, nearly always have a queue.
	hotKeys = 8

	// longTimeout outlasts any fault.
	longTimeout = 20 * time.Second

	slowWorkers = 4
	// Patient workers all end up behind a frozen holder; hasty ones keep the batches full meanwhile.
	patientWorkers = 6
	hastyWorkers   = 16
)

var (
	fencedStyles = []style{viaLock, viaDo, viaOneTerm}
	chaosStyles  = slices.Concat(fencedStyles, []style{viaSession, viaDoTx, viaDoConn})
)

func (st style) is(other style) bool { return st.name == other.name }

// task is one call.
type task struct {
	style           style
	keys            []uint16
	shared          bool
	timeout, within time.Duration
	work            time.Duration
	guard, token    bool
	// stubborn holders work on for longer than the grace after a loss.
	stubborn bool
}

func (t task) request() advisory.Request {
	ks := make([]keys.Key, len(t.keys))
	for i, k := range t.keys {
		ks[i] = keys.Int64(int64(k))
	}
	if t.shared {
		return advisory.Key(ks...).Within(t.within).Shared()
	}
	return advisory.Key(ks...).Within(t.within)
}

// taskMaker may sleep first, to leave the cores some time for the servers.
type taskMaker func(*rand.Rand) task

func workerKinds() []taskMaker {
	return slices.Concat(
		[]taskMaker{opportunistTask, pacedTask(viaSession), pacedTask(viaDoTx), pacedTask(viaDoConn)},
		slices.Repeat([]taskMaker{slowTask}, slowWorkers),
		slices.Repeat([]taskMaker{patientTask}, patientWorkers),
		slices.Repeat([]taskMaker{hastyTask}, hastyWorkers),
	)
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func patientTask(rng *rand.Rand) task {
	const quickKeys = chaosKeys - slowKeys
	time.Sleep(upTo(rng, 10*time.Millisecond))
	t := task{
		style: fencedStyles[rng.IntN(2)], shared: rng.IntN(5) == 0, timeout: time.Second, within: time.Hour,
		token: rng.IntN(10) == 0, guard: rng.IntN(50) == 0,
	}
	first := rng.IntN(quickKeys)
	if rng.IntN(2) == 0 {
		first %= hotKeys
	}
	t.keys = []uint16{uint16(slowKeys + first)}
	switch rng.IntN(20) {
	case 0, 1:
		t.keys = append(t.keys, uint16(slowKeys+(first+1+rng.IntN(quickKeys-1))%quickKeys))
	case 2, 3:
		t.within = 0
	case 4:
		t.within = upTo(rng, 20*time.Millisecond)
	case 5:
		t.timeout = upTo(rng, 20*time.Millisecond)
	}
	return t
}

func hastyTask(rng *rand.Rand) task {
	t := patientTask(rng)
	t.keys, t.within, t.guard = []uint16{uint16(slowKeys + hotKeys + rng.IntN(chaosKeys-slowKeys-hotKeys))}, 0, false
	return t
}

func slowTask(rng *rand.Rand) task {
	time.Sleep(upTo(rng, 50*time.Millisecond))
	t := task{
		style: chaosStyles[rng.IntN(len(chaosStyles))], keys: []uint16{uint16(rng.IntN(slowKeys))},
		timeout: longTimeout, within: 3 * time.Second, work: upTo(rng, 600*time.Millisecond),
		guard: rng.IntN(4) > 0, token: rng.IntN(2) == 0, stubborn: rng.IntN(3) == 0,
	}
	if rng.IntN(2) == 0 {
		t.style = viaDo
	}
	return t
}

// opportunistTask takes a slow key the moment that it is free, with no grace, and fences.
func opportunistTask(rng *rand.Rand) task {
	time.Sleep(upTo(rng, 20*time.Millisecond))
	return task{style: viaDo, keys: []uint16{uint16(rng.IntN(slowKeys))}, timeout: time.Second, guard: true, token: true}
}

// pacedTask is for the styles that cost the server a transaction or a session for each call.
func pacedTask(st style) taskMaker {
	return func(rng *rand.Rand) task {
		time.Sleep(upTo(rng, 100*time.Millisecond))
		t := patientTask(rng)
		if t.style = st; !st.is(viaSession) {
			// These locks have no lease, so a frozen one would stop all work on a hot key.
			t.keys = []uint16{uint16(chaosKeys - 1 - rng.IntN(hotKeys))}
		}
		return t
	}
}

func everyKeyTask() task {
	t := task{style: viaLock, timeout: testenv.Timeout / 2, within: time.Hour}
	for k := range uint16(chaosKeys) {
		t.keys = append(t.keys, k)
	}
	return t
}
