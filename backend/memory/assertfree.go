package memory

import (
	"fmt"
	"strings"
	"time"
)

// cleanUpTime is how long a cancelled call may take to give back what it took.
const cleanUpTime = 2 * time.Second

// AssertFree fails the test if any lock is held, other than by [Control.Hold].
// Clean-up after a cancel runs in the background, so it allows two seconds.
// A Lock, Do or Session that a failover left behind is lost, and does not count.
func (b *Backend) AssertFree(t TB) {
	t.Helper()
	start := time.Now()
	for held := b.describeHeld(); held != ""; held = b.describeHeld() {
		if time.Since(start) >= cleanUpTime {
			t.Fatalf("memory: AssertFree: still held:%s", held)
			return
		}
		time.Sleep(cleanUpTime / 200)
	}
}

// describeHeld returns a line for each lock of the code under test.
func (b *Backend) describeHeld() string {
	owners := map[string]string{lockerApplication: "a Lock, Do or Session", dbApplication: "an open transaction or a connection"}
	b.mu.Lock()
	defer b.mu.Unlock()
	var lines strings.Builder
	for _, server := range b.servers {
		for _, e := range server.table.entries(nil) {
			lost := server != b.primary() && e.Application == lockerApplication
			if owner, ok := owners[e.Application]; ok && e.Granted && !lost {
				fmt.Fprintf(&lines, "\n\tkey %v, %v, by %s (pid %d)", e.Key, e.Mode, owner, e.PID)
			}
		}
	}
	return lines.String()
}
