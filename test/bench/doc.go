// Package bench measures lockkit against hand-written SQL on real servers.
// The figures of docs/performance.md come from:
//
//	go test ./test/bench -run '^$' -benchtime 1x -timeout 60m -bench 'Core|MySQL|Handoff|Fairness'
//
// Core, Calls and Handoff are named setting/case/driver. The settings are
// direct, pooler (PgBouncer), delay (1 ms a round trip) and crowded (a server
// that holds 5,000 other locks). Fairness and Stampede are named case/driver.
//
// A comparison times its contenders in turn, several times over, and reports
// the median of the ratios within a turn, with the least and the greatest. A
// machine's drift then cancels out. x-best is lockkit's speed as a multiple of
// the fastest baseline's, which is one of:
//
//	tuned     prepared statements, on connections kept for the purpose if the lock needs one
//	usual     unprepared statements with arguments
//	literal   statements with the key written in
//
// For a quick look, add -turns 3 -turn 50ms.
package bench
