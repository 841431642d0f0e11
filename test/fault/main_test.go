package fault

import (
	"flag"
	"log"
	"testing"

	"go.uber.org/goleak"
)

// parallelTests replaces the default of one for each core, since these tests
// mostly wait. Tests that keep a core busy are not parallel, and so run alone.
const parallelTests = "24"

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", parallelTests); err != nil { // the command line is parsed later, and wins
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}
