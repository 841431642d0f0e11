package sidekey

import (
	"testing"

	"github.com/lockkit/lockkit/keys"
)

// The values come from a second implementation. Package advisory has the guard key's.
func TestPleaKeysNeverChange(t *testing.T) {
	for k, want := range map[keys.Key]int64{keys.Int64(42): -5674315180688985920, keys.Pair(7, -1): 7327493226804926509} {
		if got := Plea(k); got != keys.Int64(want) {
			t.Errorf("Plea(%v) = %v, want %d", k, got, want)
		}
	}
}
