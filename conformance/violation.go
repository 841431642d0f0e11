package conformance

import (
	"fmt"
	"strings"
)

// The rules that hold at the end of every case.
const (
	ruleNoLeak      = "nothing stays held or queued once every session and transaction has ended"
	ruleNoGoroutine = "no goroutine outlives Close"
)

// violation is the report of a broken rule.
type violation struct {
	rule, expected, got string
	steps               []string
}

func (v *violation) String() string {
	const lastSteps = 12
	report := fmt.Sprintf("\nrule:     %s\nexpected: %s\ngot:      %s", v.rule, v.expected, v.got)
	if len(v.steps) > 0 {
		report += "\nafter:    " + strings.Join(v.steps[max(0, len(v.steps)-lastSteps):], "\n          ")
	}
	return report
}
