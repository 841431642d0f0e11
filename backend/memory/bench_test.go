package memory_test

import (
	"fmt"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

func benchLocker(b *testing.B, fake *memory.Backend) *advisory.Locker {
	locker, err := advisory.New(fake)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { locker.Close() })
	return locker
}

// BenchmarkDo takes a new key each time, beside other processes' locks.
func BenchmarkDo(b *testing.B) {
	for _, held := range []int{0, 6000} {
		b.Run(fmt.Sprint("held=", held), func(b *testing.B) {
			fake := memory.New()
			locker := benchLocker(b, fake)
			for i := range held {
				fake.Key(keys.Pair(0, int32(i))).Hold()
			}
			b.ReportAllocs()
			for i := int64(0); b.Loop(); i++ {
				if err := locker.Do(b.Context(), advisory.Key(keys.Int64(i)), nothing); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkQueue passes a key along the fake's own queue, which stays as long as it began.
func BenchmarkQueue(b *testing.B) {
	for _, waiters := range []int{1, 10000} {
		b.Run(fmt.Sprint("waiters=", waiters), func(b *testing.B) {
			control := memory.New().Name("job")
			releases := make([]func(), waiters+1)
			for i := range releases {
				releases[i] = control.Hold()
			}
			for i := 0; b.Loop(); i = (i + 1) % len(releases) {
				releases[i]()
				releases[i] = control.Hold()
			}
		})
	}
}
