// Package fault holds only tests. They run the PostgreSQL backend, on
// lib/pq and on pgx, against killed sessions, crashed servers, silent networks,
// frozen processes, failovers, poolers, replicas and hostile settings.
//
// Those that apply to MySQL and MariaDB run there too, as the subtest mysql:
//
//	go test ./test/fault -run '/^mysql$'
//
// TestChaos mixes those faults on a seeded schedule, and accepts two holders at
// once only where the recorded evidence shows a case that the manual lists. It
// is short by default:
//
//	go test ./test/fault -run 'TestChaos/postgres' -v -timeout 20m -chaos.duration 10m -chaos.seed 7 -chaos.grants 1000000
//	go test ./test/fault -run 'TestChaos/mysql' -v -chaos.duration 5m
package fault
