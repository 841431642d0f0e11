package cycle

import (
	"math/rand/v2"
	"testing"

	"github.com/lockkit/lockkit/keys"
)

// Processes of different versions read each other's edges.
func TestEdgeKeysNeverChange(t *testing.T) {
	e := edgeOf(nodeOf(keys.Int64(1)), nodeOf(keys.Pair(7, -1)))
	if got := e.key().String(); got != "7812486894107588889" {
		t.Errorf("the edge's key is %s", got)
	}
	if back, ok := edgeIn(e.key()); !ok || back != e {
		t.Errorf("it reads back as %v, %t", back, ok)
	}
	for _, k := range []keys.Key{keys.Int64(42), keys.Int64(-1), keys.Pair(edgeTag<<16, 1)} {
		if _, ok := edgeIn(k); ok {
			t.Errorf("key %v reads as an edge", k)
		}
	}
}

func victims(edges []edge) (n int) {
	g := make(graph)
	for _, e := range edges {
		g.add(e)
	}
	for _, e := range edges {
		if g.greatestInCycle(e) {
			n++
		}
	}
	return n
}

func TestARingHasOneVictimAndAChainNone(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		size, nodes := 2+rng.IntN(8), rng.Perm(40)
		var edges []edge
		for i := 1; i < len(nodes); i++ { // a chain, and others that wait for it
			wanted := i - 1
			if i >= size {
				wanted = rng.IntN(i)
			}
			edges = append(edges, edgeOf(node(nodes[i]), node(nodes[wanted])))
		}
		if n := victims(edges); n != 0 {
			t.Fatalf("%d victims without a cycle: %v", n, edges)
		}
		if n := victims(append(edges, edgeOf(node(nodes[0]), node(nodes[size-1])))); n != 1 {
			t.Fatalf("%d victims in a ring of %d: %v", n, size, edges)
		}
	}
}
