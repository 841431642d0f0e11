package conformance

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/keys/fnv"
)

func TestRunDeriverAcceptsRepeatedNamesAndNone(t *testing.T) {
	RunDeriver(t, fnv.Key64a, "a", "b", "a")
	RunDeriver(t, keys.Namespace(7, crc.Signed))
}

func TestEveryCollisionIsReported(t *testing.T) {
	byLength := func(name string) keys.Key { return keys.Int64(int64(len(name))) }
	var got []string
	for _, broken := range checkDeriver(byLength, []string{"b", "cc", "a", "eee", "dd"}) {
		got = append(got, broken.expected+", not "+broken.got)
	}
	const want = `different keys for "a" and "b", not key 1 for both; different keys for "cc" and "dd", not key 2 for both`
	if got := strings.Join(got, "; "); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestAnUnstableDeriverIsReported(t *testing.T) {
	var calls atomic.Int64
	counting := func(string) keys.Key { return keys.Int64(calls.Add(1)) }
	for _, names := range [][]string{nil, {"a"}} {
		if got := checkDeriver(counting, names); len(got) != 1 || got[0].rule != "a name always gets the same key" {
			t.Errorf("for names %q got %v, want one report of a changing key", names, got)
		}
	}
}
