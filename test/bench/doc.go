// Package bench measures lockkit against hand-written SQL on real PostgreSQL:
//
//	go test ./test/bench -run '^$' -bench . -benchtime 1x -timeout 30m
//
// Each benchmark times its contenders in turn, several times over, and reports
// the median of the ratios within a turn, with the least and the greatest. A
// machine's drift then cancels out. docs/performance.md has the figures.
package bench
