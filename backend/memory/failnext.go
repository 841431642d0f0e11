package memory

import "github.com/lockkit/lockkit/backend"

// FailNext makes the next call that takes a lock fail with an error that
// matches err, holding nothing. Locks already held and calls already waiting
// are untouched. Several failures are used up in order.
// It panics if err is nil.
func (b *Backend) FailNext(err error) {
	if err == nil {
		panic("memory: FailNext(nil): give the error that the call should return")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = append(b.failures, err)
}

func (b *Backend) takeFailure([]backend.Lock) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.failures) == 0 {
		return nil
	}
	err := b.failures[0]
	b.failures = b.failures[1:]
	return err
}
