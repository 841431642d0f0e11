package conformance

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/keys"
)

// RunDeriver checks that d gives each name the same key every time, from any
// goroutine, and that no two of an application's names get one key. A name may
// be listed twice.
//
// It sees one process only, so it cannot catch a hash that is seeded at start-up.
func RunDeriver(t *testing.T, d keys.Deriver, names ...string) {
	t.Helper()
	if d == nil {
		t.Fatal("conformance: the deriver is nil")
	}
	for _, broken := range checkDeriver(d, names) {
		t.Error(broken)
	}
}

func checkDeriver(d keys.Deriver, names []string) []*violation {
	awkward := []string{"", "a", "A", " a", "é", "e\u0301", "\x00", "\xff", strings.Repeat("long", 100)}
	if broken := checkStable(d, slices.Concat(names, awkward)); broken != nil {
		return []*violation{broken}
	}
	var collisions []*violation
	firstName := map[keys.Key]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		k := d(name)
		if first, taken := firstName[k]; taken {
			collisions = append(collisions, &violation{
				rule:     "no two of an application's names share a key",
				expected: fmt.Sprintf("different keys for %q and %q", first, name),
				got:      fmt.Sprintf("key %v for both", k),
			})
		} else {
			firstName[k] = name
		}
	}
	return collisions
}

func checkStable(d keys.Deriver, names []string) *violation {
	const goroutines = 4
	want := make([]keys.Key, len(names))
	for i, name := range names {
		want[i] = d(name)
	}
	found := make(chan *violation, goroutines)
	var derivers sync.WaitGroup
	for range goroutines {
		derivers.Go(func() {
			for i, name := range slices.Backward(names) {
				if got := d(name); got != want[i] {
					found <- &violation{
						rule:     "a name always gets the same key",
						expected: fmt.Sprintf("key %v again for %q", want[i], name),
						got:      fmt.Sprintf("key %v", got),
					}
					return
				}
			}
		})
	}
	derivers.Wait()
	close(found)
	return <-found
}
