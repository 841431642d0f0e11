package cycle

import (
	"context"
	"maps"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sidekey"
	"github.com/lockkit/lockkit/keys"
)

// Not every server can list its locks, but each can say whether given ones are
// held. So an edge is posted as a shared lock for each prefix of its wanted node,
// and a node's edges are read one hex digit at a time. This is a format.

const (
	digitBits = 4
	// maxPosted bounds the edges that one Locker posts, and maxRead the nodes that a round reads.
	maxPosted = 64
	maxRead   = 2 * maxPosted
)

// Board is the server, as the Detectors of all processes share it.
type Board interface {
	// Post leaves exactly ks held in shared mode, as far as it can.
	Post(ctx context.Context, ks []keys.Key)
	// Read is [backend.Backend.Inspect], for ks that is not empty.
	Read(ctx context.Context, ks []keys.Key) ([]backend.Entry, error)
}

// prefix stands for the edges from held whose wanted node begins with some digits.
type prefix struct {
	held node
	// digits has a 1 before them, which shows how many there are.
	digits uint32
}

func (p prefix) key() keys.Key { return sidekey.Edge(keys.Pair(int32(p.held), int32(p.digits))) }

// keysOf returns the locks that post edges.
func keysOf(edges []edge) []keys.Key {
	posted := make(map[keys.Key]bool)
	for _, e := range edges {
		for digits := 1<<nodeBits | uint32(e.wanted()); digits > 1; digits >>= digitBits {
			posted[prefix{e.held(), digits}.key()] = true
		}
	}
	return slices.Collect(maps.Keys(posted))
}

// read adds to g the posted edges that can be reached from those in start.
// Without an answer it adds what it has, and the waits go on.
func (g graph) read(ctx context.Context, b Board, start []edge) {
	var open []prefix
	reached := make(map[node]bool)
	reach := func(n node) {
		if !reached[n] && len(reached) < maxRead {
			reached[n], open = true, append(open, prefix{n, 1})
		}
	}
	for _, e := range start {
		reach(e.wanted())
	}
	for len(open) > 0 {
		longer := make(map[keys.Key]prefix)
		for _, p := range open {
			for digit := range uint32(1 << digitBits) {
				next := prefix{p.held, p.digits<<digitBits | digit}
				longer[next.key()] = next
			}
		}
		entries, _ := b.Read(ctx, slices.Collect(maps.Keys(longer)))
		open = nil
		for _, entry := range entries {
			p, first := longer[entry.Key]
			delete(longer, entry.Key)
			switch {
			case !first:
			case p.digits < 1<<nodeBits:
				open = append(open, p)
			default:
				e := edgeOf(p.held, node(p.digits-1<<nodeBits))
				g.add(e)
				reach(e.wanted())
			}
		}
	}
}
