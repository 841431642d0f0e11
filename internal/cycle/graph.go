package cycle

import (
	"hash/fnv"

	"github.com/lockkit/lockkit/keys"
)

// An edge says that the holder of one key waits for another. The wanted node is in the high bits.
type edge int64

// node stands for a key.
type node uint32

const nodeBits = 24

func nodeOf(k keys.Key) node {
	h := fnv.New64a()
	h.Write([]byte(k.String()))
	sum := h.Sum64()
	return node((sum ^ sum>>nodeBits ^ sum>>(2*nodeBits)) & (1<<nodeBits - 1))
}

func edgeOf(held, wanted node) edge { return edge(wanted)<<nodeBits | edge(held) }

func (e edge) held() node   { return node(e & (1<<nodeBits - 1)) }
func (e edge) wanted() node { return node(e >> nodeBits) }

// graph lists the edges from each held node.
type graph map[node][]edge

func (g graph) add(e edge) { g[e.held()] = append(g[e.held()], e) }

// greatestInCycle reports whether e is the greatest edge of some cycle. Every
// process sees the same graph, so each cycle has one victim. Edges are ordered
// by the key wanted, so a call with several ancestors is chosen for all of them or none.
func (g graph) greatestInCycle(e edge) bool {
	seen := make(map[node]bool)
	for next := []node{e.wanted()}; len(next) > 0; {
		from := next[len(next)-1]
		next = next[:len(next)-1]
		for _, step := range g[from] {
			switch to := step.wanted(); {
			case step >= e || seen[to]:
			case to == e.held():
				return true
			default:
				seen[to], next = true, append(next, to)
			}
		}
	}
	return false
}
