package mux

import (
	"math/rand/v2"
	"time"

	"github.com/lockkit/lockkit/internal/contest"
)

// manners keeps a process's waiters from filling a pooler. Once a link has had
// to queue for one, they only poll. A slow machine or a distant server looks the
// same, and polls alone can starve, so one overdue waiter at a time still waits.
type manners struct {
	politeUntil time.Duration
	// After a polite wait in vain, none begins before resumeAt.
	pause, resumeAt time.Duration
}

// connected records how long a link took to answer its first statement.
func (m *manners) connected(queued, now time.Duration) {
	if queued > contest.PoolerFull {
		m.politeUntil = now + politeFor + rand.N(politeFor)
	}
}

func (m *manners) polite(now time.Duration) bool { return now < m.politeUntil }

// waiters returns how many links may wait on the server, of the given number.
func (m *manners) waiters(usually int, now time.Duration) int {
	switch {
	case !m.polite(now):
		return usually
	case now < m.resumeAt:
		return 0
	}
	return 1
}

// waited records the end of a wait.
func (m *manners) waited(won bool, now time.Duration) {
	if won {
		m.pause = 0
	} else if m.polite(now) {
		m.pause = min(max(minPolitePause, 2*m.pause), maxPolitePause)
	}
	m.resumeAt = now + m.pause
}
