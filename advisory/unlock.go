package advisory

import "github.com/lockkit/lockkit/internal/mux"

// Unlock releases the lock. It takes no context, so that a cancelled one
// cannot leak it, and returns within the lease. Nil proves that the lock was
// held until now; any other result matches [ErrLost]. Repeated calls return the same.
func (k *Lock) Unlock() error {
	if k == nil {
		return &Error{Op: "Unlock", Err: invalid("the lock is nil")}
	}
	return k.unlock("Unlock")
}

func (k *Lock) unlock(op string) error {
	if k.beginUnlock() {
		var lost [1]error
		if k.unlockConn != nil {
			lost[0] = k.unlockConn()
		} else {
			k.locker.mux.Release([]*mux.Hold{&k.hold}, lost[:])
		}
		k.endUnlock(op, lost[0])
		k.grant.end(k.result)
	}
	k.unlocked.Wait()
	return k.result
}

// UnlockAll unlocks each of locks, all in one round trip, and joins the errors.
// It skips nil ones.
func UnlockAll(locks ...*Lock) error {
	const op = "UnlockAll"
	byMux := make(map[*mux.Mux][]*Lock)
	for _, k := range locks {
		switch {
		case k == nil || !k.beginUnlock():
		case k.unlockConn != nil:
			k.endUnlock(op, k.unlockConn())
		default:
			byMux[k.locker.mux] = append(byMux[k.locker.mux], k)
		}
	}
	for m, group := range byMux {
		holds, lost := make([]*mux.Hold, len(group)), make([]error, len(group))
		for i, k := range group {
			holds[i] = &k.hold
		}
		m.Release(holds, lost)
		for i, k := range group {
			k.endUnlock(op, lost[i])
		}
	}
	var errs []error
	for _, k := range locks {
		if k == nil {
			continue
		}
		if k.unlocked.Wait(); k.result != nil {
			errs = append(errs, k.result)
		}
		k.grant.end(k.result)
	}
	return join(errs...)
}

// beginUnlock reports whether this is the first call. It ends the context
// before the release, so that no successor overlaps what runs under it.
func (k *Lock) beginUnlock() bool {
	if k.unlocking.Swap(true) {
		return false
	}
	k.over.Store(true)
	k.cancel(nil)
	return true
}

func (k *Lock) endUnlock(op string, lost error) {
	if lost != nil {
		first, _ := k.span()
		k.result = k.errorIn(op, first, lost)
	}
	k.unlocked.Done()
}
