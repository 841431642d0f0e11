package cycle

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Processes of different versions read each other's edges. The values come from a second implementation.
func TestEdgeKeysNeverChange(t *testing.T) {
	got := keysOf([]edge{edgeOf(nodeOf(keys.Int64(1)), nodeOf(keys.Pair(7, -1)))})
	const want = "[-6923739417608559405 -6345091021894722791 -6078595678133982937 828979015987838549 4873087816905032795 7489743317598036372]"
	if slices.SortFunc(got, keys.Compare); fmt.Sprint(got) != want {
		t.Errorf("the edge's keys are %v, want %s", got, want)
	}
}

type fakeBoard []keys.Key

func (b *fakeBoard) Post(_ context.Context, ks []keys.Key) { *b = ks }

func (b *fakeBoard) Read(_ context.Context, ks []keys.Key) (entries []backend.Entry, _ error) {
	for _, k := range ks {
		if slices.Contains(*b, k) {
			entries = append(entries, backend.Entry{Key: k, PID: 1}, backend.Entry{Key: k, PID: 2})
		}
	}
	return entries, nil
}

func TestReadFindsTheEdgesThatCanBeReached(t *testing.T) {
	const last = 1<<nodeBits - 1
	reachable := []edge{edgeOf(2, 0), edgeOf(2, 0x123456), edgeOf(2, 0x123457), edgeOf(0, last), edgeOf(last, 2)}
	b, g := new(fakeBoard), make(graph)
	b.Post(t.Context(), keysOf(append(reachable, edgeOf(7, 2))))
	g.read(t.Context(), b, []edge{edgeOf(1, 2)})
	got := slices.Concat(slices.Collect(maps.Values(g))...)
	slices.Sort(got)
	if slices.Sort(reachable); !slices.Equal(got, reachable) {
		t.Errorf("read %x, want %x", got, reachable)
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
