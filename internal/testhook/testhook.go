// Package testhook lets the fake see what happens inside a Locker, where no
// call of package backend would show it.
package testhook

import (
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Hooks is zero for a real backend.
type Hooks struct {
	// GrantsAll marks a stub that grants even what is held. A Locker then keeps
	// no owners apart itself, and may ask a Conn for a Lock that it holds.
	GrantsAll bool

	// OnWait is told when a call starts (+1) and stops (-1) waiting for a key.
	// Most such calls queue inside their process, or poll.
	OnWait func(k keys.Key, delta int)

	// OnAcquire is asked once at the start of every call that takes locks. An
	// error fails that call and no other, which a fake could not arrange from
	// inside a batch.
	OnAcquire func(locks []backend.Lock) error
}

// Of returns b's hooks.
func Of(b backend.Backend) Hooks {
	if fake, ok := b.(interface{ TestHooks() Hooks }); ok {
		return fake.TestHooks()
	}
	return Hooks{}
}
