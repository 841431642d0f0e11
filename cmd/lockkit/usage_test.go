//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestUsageErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	for args, cause := range map[string]string{
		"":                                  "missing subcommand",
		"lock":                              `unknown subcommand "lock"`,
		"run job":                           "missing command",
		"run job true":                      "NAME -- COMMAND",
		"run job --":                        "missing command",
		"run -- true":                       "one NAME, got 0",
		"run a b -- true":                   "one NAME, got 2",
		"run --try --wait 1s a -- true":     "not both",
		"run --wait 30 a -- true":           "--wait needs a duration",
		"run --wait -1s a -- true":          "--wait is negative",
		"run a --wait -- true":              "--wait needs a value",
		"run --try=perhaps a -- true":       "--try takes no value",
		"run --grace -1s a -- true":         "--grace is negative",
		"run --lease 10ms a -- true":        "lease",
		"run --hold-at-least 5 a -- true":   "--hold-at-least needs a duration",
		"run --hold-at-least -1s a -- true": "--hold-at-least is negative",
		"run --busy-exit 256 a -- true":     "--busy-exit needs a number from 0 to 255",
		"run --busy-exit -1 a -- true":      "--busy-exit needs a number from 0 to 255",
		"run --tyr a -- true":               `unknown flag "--tyr"`,
		"run -try a -- true":                "two dashes",
		"ls ---json":                        "bad flag syntax",
		"ls --dsn=":                         "--dsn is empty",
		"ls --keys md5":                     `unknown scheme "md5": --keys takes crc32, `,
		"key":                               "one NAME, got 0",
		"key --keys raw job":                `"job" is not a raw key`,
		"key --keys raw 1,4294967296":       "two int32s",
		"key --keys raw -9" + manyDigits:    "not a raw key",
	} {
		start(t, nil, strings.Fields(args)...).exits(64, cause).printed("")
	}
	start(t, nil, "run", "", "--", "true").exits(64, "NAME is empty")
}

const manyDigits = "9999999999999999999"

func TestHelp(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{"--help": keySynopsis, "run --help": "--lease", "ls -h": "--json", "key --help": "hashtext"} {
		if p := start(t, nil, strings.Fields(args)...).exits(0); !strings.Contains(p.stdout.String(), want) {
			t.Errorf("lockkit %s does not mention %q", args, want)
		}
	}
}
