// Package lease says when a server session may be trusted to be alive. It is
// pure: it is given the time, as a duration on any monotonic clock.
//
// The server frees a session's locks one lease after it last finished serving
// it. The client counts from when it sent the last message that was answered,
// which is no later, and gives up a fifth of a lease early. That fifth is the
// holder's time to stop.
package lease

import "time"

const (
	maxHeartbeat = 250 * time.Millisecond
	minConnect   = 5 * time.Second
	// maxSlice is the longest that a waiter behind a steady holder keeps a connection.
	maxSlice = 500 * time.Millisecond
)

// Terms are the durations that follow from the length of the lease.
type Terms struct {
	Lease     time.Duration
	Heartbeat time.Duration
	// Trust is how long after sending an answered message the session is taken to live.
	Trust time.Duration
	// Connect bounds the search for a connection, the pool's queue included.
	Connect time.Duration
}

// TermsOf returns the terms of a lease of the given length.
func TermsOf(lease time.Duration) Terms {
	return Terms{Lease: lease, Heartbeat: min(lease/4, maxHeartbeat), Trust: lease - lease/5, Connect: max(lease, minConnect)}
}

// Margin is the time from the end of trust to the end of the server's lease.
func (t Terms) Margin() time.Duration { return t.Lease - t.Trust }

// Slice returns the length of one wait behind a steady holder, on a server
// where a longer one than harmless (unless zero) would get in that holder's way.
func (t Terms) Slice(harmless time.Duration) time.Duration {
	slice := min(maxSlice, t.Lease/6)
	if harmless > 0 {
		slice = min(slice, harmless)
	}
	return max(time.Millisecond, slice)
}

// Lease is the client's view of one session's lease.
type Lease struct {
	terms     Terms
	expiry    time.Duration
	heartbeat time.Duration // when the next is due
}

// Connecting returns the Lease of a session that is being opened.
func Connecting(terms Terms, now time.Duration) Lease {
	return Lease{terms: terms, expiry: now + terms.Connect, heartbeat: now + terms.Heartbeat}
}

// Connected starts the lease. It may count from now, since the session holds
// nothing until a later message is answered.
func (l *Lease) Connected(now time.Duration) {
	l.Renewing(now)
	l.Answered(now)
}

// Answered records the answer to a message that was sent at the given time.
func (l *Lease) Answered(sent time.Duration) { l.expiry = sent + l.terms.Trust }

// Waiting records a wait of at most slice, sent by a session that holds
// nothing. Such a session has nothing to lose by being trusted for longer.
func (l *Lease) Waiting(sent, slice time.Duration) { l.Answered(sent + slice) }

// Renewing records that a heartbeat is being sent. Other messages renew the
// lease too, but only a heartbeat lets the server drop what it keeps for the session.
func (l *Lease) Renewing(now time.Duration) { l.heartbeat = now + l.terms.Heartbeat }

// RenewSoon makes a heartbeat due.
func (l *Lease) RenewSoon() { l.heartbeat = 0 }

// HeartbeatDue reports whether a heartbeat should be sent.
func (l *Lease) HeartbeatDue(now time.Duration) bool { return now >= l.heartbeat }

// Trusted reports whether the session's locks may still be relied on.
func (l *Lease) Trusted(now time.Duration) bool { return now < l.expiry }

// NextCheck returns when to look at the lease again.
func (l *Lease) NextCheck(now time.Duration) time.Duration {
	if l.HeartbeatDue(now) {
		return min(now+l.terms.Heartbeat, l.expiry)
	}
	return min(l.heartbeat, l.expiry)
}
