package fault

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

// ringKinds gives the styles that a ring's members take turns at: for the key
// that each holds, and for its neighbour's, which it then asks for.
var ringKinds = map[string]struct{ outer, inner []style }{
	"Do in Do":     {[]style{viaDo}, []style{viaDo}},
	"DoTx in Do":   {[]style{viaDo}, []style{viaDoTx}},
	"Do in DoTx":   {[]style{viaDoTx}, []style{viaDo}},
	"DoTx in DoTx": {[]style{viaDoTx}, []style{viaDoTx}},
	"mixed":        {[]style{viaDo, viaDoTx}, []style{viaDo, viaDoTx}},
}

// deadlocksInRing runs one member on each of clients, and counts those that get ErrDeadlock.
func deadlocksInRing(ctx context.Context, id int, kind string, clients []client) (victims int, err error) {
	styles, size := ringKinds[kind], len(clients)
	keyOf := func(member int) advisory.Request { return advisory.Key(keys.Pair(int32(id), int32(member%size))) }
	var holding sync.WaitGroup
	holding.Add(size)
	results := make(chan error)
	for i, c := range clients {
		go func() {
			h, err := styles.outer[i%len(styles.outer)].take(ctx, c, keyOf(i))
			holding.Done()
			if holding.Wait(); err == nil {
				err = errors.Join(styles.inner[i%len(styles.inner)].once(h.ctx, c, keyOf(i+1)), h.end())
			}
			results <- err
		}()
	}
	for range size {
		if result := <-results; errors.Is(result, advisory.ErrDeadlock) {
			victims++
		} else {
			err = errors.Join(err, result)
		}
	}
	return victims, err
}

// It keeps both cores busy, so it is not parallel.
func TestLoadOfRingsOfNestedCallsHasOneVictimEach(t *testing.T) {
	type ring struct {
		kind    string
		clients []client
	}
	for name, layouts := range map[string][][]int{"one process": {{0, 0}, {0, 0, 0}}, "several": {{0, 1}, {0, 1, 2}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachProduct(t, func(s *site) {
				processes := []client{s.client(s.dsn), s.client(s.dsn), s.client(s.dsn)}
				var rings []ring
				for kind := range ringKinds {
					for _, layout := range layouts {
						r := ring{kind: kind}
						for _, process := range layout {
							r.clients = append(r.clients, processes[process])
						}
						rings = append(rings, r)
					}
				}
				began := time.Now()
				s.together(len(rings)**scale, func(ctx context.Context, i int) error {
					r := rings[i%len(rings)]
					victims, err := deadlocksInRing(ctx, i, r.kind, r.clients)
					if victims != 1 || err != nil {
						return errors.Join(fmt.Errorf("a ring of %d, %s, had %d victims", len(r.clients), r.kind, victims), err)
					}
					return nil
				})
				s.inTime("breaking the rings", began, 4*time.Second*time.Duration(*scale))
				s.awaitNothingLeft()
			})
		})
	}
}

func TestChainOfNestedCallsHasNoVictim(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		a, b := s.client(s.dsn), s.client(s.dsn)
		first, second, last := s.take(a, viaDo, key(contested)), s.take(b, viaDoTx, key(bystander)), s.take(a, viaDo, key(spare))
		forSecond, forLast := s.start(first.ctx, a, viaDoTx, key(bystander)), s.start(second.ctx, b, viaDo, key(spare))
		s.stillWaiting(3*time.Second, forSecond, forLast) // a ring would be broken by now
		s.wantKept(last)
		s.wantKept(s.granted(forLast, 0))
		s.wantKept(second)
		s.wantKept(s.granted(forSecond, 0))
		s.wantKept(first)
		s.awaitNothingLeft()
	})
}
