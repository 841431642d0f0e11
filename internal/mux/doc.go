// Package mux carries any number of session-level locks over a few server
// sessions, in batches.
//
// A [Hold] is one owner, with a claim in the keyqueue.Queue of each of its
// keys. A carrier is a link that owners share. Everything moves through two
// functions:
//
//	table.advance   follows every change to a key: it asks the key's queue what
//	                it wants, and puts the key on that list of work
//	carrier.next    decides what a link does next: a batch, a look, an errand,
//	                a wait, nothing, or giving its connection back
//
// pool.dispatch sees to it that some link asks, and opens one if need be.
//
// Every release waits for an answer on the session that had the lock, which
// proves that it was held until then.
//
// # Failures
//
//	a statement fails     the claims that it tried fail; holders are untouched
//	a session ends        its holders are told, then its keys are tried elsewhere
//	a session is silent   the same when the lease runs out
//	no session is had     new claims fail; those that were waiting hold on
//	a waiter leaves       its wait is interrupted from another link, and a grant
//	                      that comes anyway is released
package mux
