package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

var negativeKey = regexp.MustCompile(`^-\d+(,-?\d+)?$`)

// shield hides a negative key from pflag, which would read it as flags. No
// real argument can contain it.
const shield = "\x00"

func newFlags(synopsis string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("lockkit", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Printf("usage: %s\n\n%s", synopsis, flags.FlagUsagesWrapped(100)) }
	return flags
}

// parse returns the arguments that are not flags, before and after the first "--".
func parse(flags *pflag.FlagSet, args []string) (before, after []string, err error) {
	if dash := slices.Index(args, "--"); dash >= 0 {
		args, after = args[:dash], args[dash+1:]
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if negativeKey.MatchString(arg) {
			args[i] = shield + arg
		}
	}
	if err := flags.Parse(args); err != nil {
		return nil, nil, flagError(err)
	}
	for _, arg := range flags.Args() {
		before = append(before, strings.TrimPrefix(arg, shield))
	}
	return before, after, nil
}

// flagError rewords pflag's errors, which repeat arguments that may hold a password.
func flagError(err error) error {
	if errors.Is(err, pflag.ErrHelp) {
		return err
	}
	if e, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if e.GetSpecifiedShortnames() != "" {
			return usagef("unknown flag %s: flags start with two dashes", quoteWord("-"+e.GetSpecifiedShortnames()[:1]))
		}
		return usagef("unknown flag %s", quoteWord("--"+e.GetSpecifiedName()))
	}
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		switch e.GetFlag().Value.Type() {
		case "uint8":
			return usagef("--%s needs a number from 0 to 255", e.GetFlag().Name)
		case "duration":
			return usagef("--%s needs a duration with a unit, such as 30s or 5m", e.GetFlag().Name)
		}
		return usagef("--%s takes no value", e.GetFlag().Name)
	}
	if e, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return usagef("--%s needs a value", e.GetFlag().Name)
	}
	return usagef("bad flag syntax: write --flag or --flag=value")
}
