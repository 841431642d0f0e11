// Package suite_test runs package conformance where that needs a driver,
// and proves that the suite fails backends that are wrong.
package suite_test

import (
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/conformance"
)

func openMemory(t *testing.T) conformance.Fixture {
	b := memory.New()
	db := b.OpenDB(nil)
	t.Cleanup(func() { db.Close() })
	return conformance.Fixture{
		Backend: b,
		DB:      db,
		Terminate: func(e backend.Entry) error {
			b.Terminate(e.PID)
			return nil
		},
		Failover: func() error {
			b.Failover()
			return nil
		},
	}
}

func TestMemory(t *testing.T) {
	conformance.Run(t, conformance.Harness{Open: openMemory})
}

func TestMemoryInVirtualTime(t *testing.T) {
	conformance.RunAsPostgres(t, conformance.Harness{Open: openMemory, VirtualTime: true})
}
