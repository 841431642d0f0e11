//go:build unix

package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

func TestEverySchemeMatchesItsVectors(t *testing.T) {
	t.Parallel()
	ran := map[string]bool{}
	for line := range strings.Lines(string(must(os.ReadFile("../../keys/testdata/vectors.tsv")))) {
		fields := strings.Split(line, "\t")
		scheme, want := fields[0], fields[3]
		var name string
		if derivers[scheme] == nil || json.Unmarshal([]byte(fields[1]), &name) != nil || name == "" {
			continue
		}
		if got := must(oneTarget(scheme, []string{name})).key.String(); got != want {
			t.Errorf("%s of %q = %s, want %s", scheme, name, got, want)
		}
		if !ran[scheme] {
			start(t, nil, "key", "--keys", scheme, name).exits(0).printed(want + "\n")
		}
		ran[scheme] = true
	}
	for scheme := range derivers {
		if !ran[scheme] {
			t.Errorf("%s has no vector", scheme)
		}
	}
}

func TestKeyNeverGuesses(t *testing.T) {
	t.Parallel()
	env := []string{"DATABASE_URL=not needed"}
	start(t, env, "key", "job").exits(0).printed(jobKey + "\n")
	start(t, env, "key", "--keys", "crc32", "42").exits(0).printed("841265288\n")
	start(t, env, "key", "--keys", "raw", "42").exits(0).printed("42\n")
	start(t, env, "key", "-7,-1", "--keys", "raw").exits(0).printed("-7,-1\n")
	start(t, env, "key", "--keys", "raw", "--", "-5").exits(0).printed("-5\n")
}
