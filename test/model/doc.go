// Package model holds no code, only two randomised checks.
//
// The differential test plays one script of operations on the fake and on
// PostgreSQL, and compares every outcome and the lock table after every step.
// The history test checks concurrent calls of package advisory against a
// reader-writer lock.
//
// Both are seeded. To search further for a difference:
//
//	go test ./test/model -run Fake -rapid.seed=0 -rapid.checks=500
package model
