// Package mux carries any number of session-level locks over a few server
// sessions. It is written once, over [backend.Backend].
//
// # Who decides
//
// The server keeps processes apart. It cannot keep apart owners that share a
// session, since it grants a session whatever that session holds, so each key
// also has a first-come, first-served queue here. Only a queue's head is ever
// put to the server.
//
// A [Hold] is one owner. It has a claim on each of its keys. A link is one
// server session and the one goroutine that talks to it. Callers never call
// the backend: they change state under Mux.mu and sleep, so they can always
// leave, whatever a driver does.
//
// # A key's phases
//
//	queued   the next free link will try it, in a batch with all that is queued
//	trying   that batch is on the wire
//	waiting  the server said no; a link that holds nothing is in the server's queue
//	polling  the server said no and no link is free; it is tried again on a timer
//	held     a link holds it for the claims at the head of the queue
//	freeing  its release is on the wire
//
// A key that is released within handoverWindow of its grant passes straight to
// the next claim, and readers join freely for as long. After that it is really
// released, or pg_locks is asked whether a writer waits, so that other
// processes get their turn.
//
// # Time
//
// The server frees a session's locks one lease after the last message that it
// received. A link counts from when it sent the last message that was
// answered, which is no later, and gives up a fifth of a lease early, on a
// timer that does not depend on the driver. Every release waits for an answer
// on the same session, which proves that the lock was held until then.
//
// # Failures
//
//	a statement fails     the claims that it tried fail; holders are untouched
//	a session ends        its holders are told, then its keys are tried elsewhere
//	a session is silent   the same when the lease runs out; it stops counting
//	                      against the budget, and its goroutine is left to the driver
//	no session is had     the claims that were waiting for one fail
//	a waiter leaves       its wait is interrupted from another link, and a grant
//	                      that comes anyway is released
package mux
