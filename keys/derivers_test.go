package keys_test

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/keys/fnv"
)

// The columns are scheme, input as JSON, form, key, and where the key came from.
//
//go:embed testdata/vectors.tsv
var vectors string

var derivers = map[string]keys.Deriver{
	"crc32":              crc.Unsigned,
	"crc32-signed":       crc.Signed,
	"fnv1a-64":           fnv.Key64a,
	"fnv1-64":            fnv.Key64,
	"fnv1a-32":           fnv.Key32a,
	"fnv1-32":            fnv.Key32,
	"locker":             keys.Namespace(1, crc.Signed),
	"with-advisory-lock": compat.WithAdvisoryLock,
	"django-pglock":      compat.DjangoPGLock,
	"django-pglocks-2":   compat.DjangoPGLocks2,
	"hashtext":           compat.HashText,
	"hashtextextended":   compat.HashTextExtended,
	"rails-migrate":      compat.RailsMigrate,
}

var presets = map[string]func(args []string) keys.Key{
	"golang-migrate": func(args []string) keys.Key { return compat.GolangMigrate(args[0], args[1], args[2]) },
	"flyway":         func(args []string) keys.Key { return compat.Flyway(args[0], args[1]) },
	"constants": func(args []string) keys.Key {
		return map[string]keys.Key{"goose": compat.Goose(), "goose-legacy": compat.GooseLegacy(), "prisma": compat.Prisma()}[args[0]]
	},
}

func TestVectors(t *testing.T) {
	seen := map[string]bool{}
	for _, row := range strings.Split(strings.TrimSpace(vectors), "\n")[1:] {
		columns := strings.Split(row, "\t")
		scheme, input, want := columns[0], columns[1], columns[3]
		seen[scheme] = true
		if !strings.HasPrefix(input, "[") {
			input = "[" + input + "]"
		}
		var args []string
		if err := json.Unmarshal([]byte(input), &args); err != nil {
			t.Fatalf("%s: %v", row, err)
		}
		var got keys.Key
		if derive, ok := derivers[scheme]; ok {
			got = derive(args[0])
		} else {
			got = presets[scheme](args)
		}
		if got.String() != want {
			t.Errorf("%s of %s = %v, want %s", scheme, input, got, want)
		}
	}
	if len(seen) != len(derivers)+len(presets) {
		t.Errorf("only these schemes have vectors: %v", slices.Sorted(maps.Keys(seen)))
	}
}

func TestFlywayDoublesInnerQuotes(t *testing.T) {
	// From Java: 0x466C79776179 plus the hashCode of "a""b"."c".
	if got, want := compat.Flyway(`a"b`, `c`), keys.Int64(77432167189515); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDocumentedCollisions(t *testing.T) {
	for scheme, names := range map[string][2]string{
		"crc32":    {"ticket:7219", "user:379939"},
		"fnv1a-32": {"email:16788", "invoice:28072"},
	} {
		if derive := derivers[scheme]; derive(names[0]) != derive(names[1]) {
			t.Errorf("%q do not collide under %s", names, scheme)
		}
		if fnv.Key64a(names[0]) == fnv.Key64a(names[1]) {
			t.Errorf("%q collide under the default", names)
		}
	}
}

var sampleNames = []struct{ size, name string }{
	{"short", "account:1234567"},
	{"long", strings.Repeat("0123456789abcdef", 64)},
}

func TestDerivingAllocatesNothing(t *testing.T) {
	for scheme, derive := range derivers {
		for _, sample := range sampleNames {
			if n := testing.AllocsPerRun(100, func() { derive(sample.name) }); n != 0 {
				t.Errorf("%s allocates %v times for a %s name", scheme, n, sample.size)
			}
		}
	}
}

func BenchmarkDerive(b *testing.B) {
	for _, scheme := range slices.Sorted(maps.Keys(derivers)) {
		for _, sample := range sampleNames {
			b.Run(scheme+"/"+sample.size, func(b *testing.B) {
				derive := derivers[scheme]
				b.ReportAllocs()
				for b.Loop() {
					derive(sample.name)
				}
			})
		}
	}
}
