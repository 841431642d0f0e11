package acquire

import (
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

// Quota counts the entries that a Locker takes in the server's lock table.
type Quota struct {
	// Max is the user's limit, or zero for half of the table.
	Max int
	// Table is the size of the table: zero until a session has seen it, or if there is no bound.
	Table int
	used  int
}

func (q *Quota) limit() int {
	if q.Max > 0 || q.Table == 0 {
		return q.Max
	}
	return max(1, q.Table/2)
}

// Fits returns ErrLimit if n locks are known to be more than can ever be held at once.
func (q *Quota) Fits(n int) error {
	if limit := q.limit(); limit > 0 && n > limit {
		return fmt.Errorf("%w: %d in one request is over this Locker's limit of %d", backend.ErrLimit, n, limit)
	}
	return nil
}

// Reserve takes n entries, or returns ErrLimit.
func (q *Quota) Reserve(n int) error {
	if limit := q.limit(); limit > 0 && q.used+n > limit {
		return fmt.Errorf("%w: this Locker holds or awaits %d of its limit of %d", backend.ErrLimit, q.used, limit)
	}
	q.used += n
	return nil
}

// Return gives back n entries.
func (q *Quota) Return(n int) { q.used -= n }

// Used returns how many entries are taken.
func (q *Quota) Used() int { return q.used }
