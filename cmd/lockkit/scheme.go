package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/keys/fnv"
)

const (
	defaultScheme = "fnv1a-64"
	// rawScheme reads each NAME as a key. Under any other, "42" is a name.
	rawScheme = "raw"
)

var derivers = map[string]keys.Deriver{
	defaultScheme:        fnv.Key64a,
	"fnv1-64":            fnv.Key64,
	"fnv1a-32":           fnv.Key32a,
	"fnv1-32":            fnv.Key32,
	"crc32":              crc.Unsigned,
	"crc32-signed":       crc.Signed,
	"locker":             keys.Namespace(1, crc.Signed),
	"with-advisory-lock": compat.WithAdvisoryLock,
	"django-pglock":      compat.DjangoPGLock,
	"django-pglocks-2":   compat.DjangoPGLocks2,
	"hashtext":           compat.HashText,
	"hashtextextended":   compat.HashTextExtended,
	"rails-migrate":      compat.RailsMigrate,
}

func schemeList() string {
	return strings.Join(slices.Sorted(maps.Keys(derivers)), ", ") + ", or " + rawScheme + " for a key such as 42 or 7,-1"
}

func schemeFlag(flags *pflag.FlagSet) *string {
	return flags.String("keys", defaultScheme, "the `SCHEME` that turns NAME into a key: "+schemeList())
}

// target is a lock that was named on the command line.
type target struct {
	name string // empty for a raw key
	key  keys.Key
}

func targetsOf(scheme string, names []string) ([]target, error) {
	derive, known := derivers[scheme]
	if !known && scheme != rawScheme {
		return nil, usagef("unknown scheme %s: --keys takes %s", quoteWord(scheme), schemeList())
	}
	targets := make([]target, len(names))
	for i, name := range names {
		if name == "" {
			return nil, usagef("NAME is empty")
		}
		if known {
			targets[i] = target{name, derive(name)}
			continue
		}
		key, err := keys.Parse(name)
		if err != nil {
			return nil, usagef("%s is not a raw key: write an int64 such as 42, or two int32s such as 7,-1", quoteWord(name))
		}
		targets[i] = target{key: key}
	}
	return targets, nil
}

func oneTarget(scheme string, names []string) (target, error) {
	if len(names) != 1 {
		return target{}, usagef("expected one NAME, got %d", len(names))
	}
	targets, err := targetsOf(scheme, names)
	if err != nil {
		return target{}, err
	}
	return targets[0], nil
}

func (t target) request() advisory.Request { return advisory.Key(t.key) }

func (t target) String() string {
	if t.name == "" {
		return "lock " + t.key.String()
	}
	return "lock " + quote(t.name) + " (key " + t.key.String() + ")"
}
