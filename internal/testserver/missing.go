package testserver

import (
	"os"
	"testing"
)

// Missing ends a test that lacks something it needs: it skips, but fails
// where CI is set, so that a pipeline cannot pass by testing nothing.
func Missing(tb testing.TB, reason error) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("%v\n(CI is set, so this is a failure and not a skip)", reason)
	} else {
		tb.Skip(reason)
	}
}
