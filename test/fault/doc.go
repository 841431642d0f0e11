// Package fault holds only tests. They run the PostgreSQL backend, on
// lib/pq and on pgx, against killed sessions, crashed servers, silent networks,
// frozen processes, poolers, replicas and hostile settings.
//
// TestChaos mixes those faults on a seeded schedule. It is short by default:
//
//	go test ./test/fault -run 'TestChaos$' -v -timeout 20m -chaos.duration 10m -chaos.seed 7 -chaos.grants 1000000
package fault
