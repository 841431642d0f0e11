package session

import (
	"slices"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func TestOnlyLocksThatNobodyNeedsAreFreed(t *testing.T) {
	all := []backend.Lock{{Key: keys.Int64(1)}, {Key: keys.Int64(2)}, {Key: keys.Int64(3)}, {Key: keys.Int64(4)}}
	owned, pending, mourned := all[:1], all[1:2], all[2:3]
	l := make(ledger)
	l.add(owned, 2, 0)
	l.add(pending, 1, 1)
	l.mourn(mourned[0], time.Second)
	if got := l.missing(all); got != 2 {
		t.Errorf("the first lock that is not owned is %d, want 2", got)
	}
	if got := l.unused(l.disownAll(), 0); !slices.Equal(got, owned) {
		t.Errorf("UnlockAll frees %v, want %v", got, owned)
	}
	if got, want := l.unused(all, time.Second), slices.Concat(owned, mourned); !slices.Equal(got, want) {
		t.Errorf("after the grace %v are unused, want %v", got, want)
	}
}
