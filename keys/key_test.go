package keys_test

import (
	"cmp"
	"flag"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lockkit/lockkit/keys"
)

// A fixed seed, which -rapid.seed overrides.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// parts is a model of a key: its space (0 or 1), then its one or two numbers.
type parts [3]int64

func (p parts) key() keys.Key {
	if p[0] == 0 {
		return keys.Int64(p[1])
	}
	return keys.Pair(int32(p[1]), int32(p[2]))
}

var anyParts = rapid.Custom(func(t *rapid.T) parts {
	if rapid.Bool().Draw(t, "pair") {
		half := rapid.OneOf(rapid.Int64Range(-1, 1), rapid.Int64Range(math.MinInt32, math.MaxInt32))
		return parts{1, half.Draw(t, "class"), half.Draw(t, "id")}
	}
	return parts{0, rapid.Int64().Draw(t, "value")}
})

func TestKeyGivesBackItsParts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyParts.Draw(t, "key")
		value, isInt64 := want.key().Int64()
		class, id, isPair := want.key().Pair()
		got := parts{0, value}
		if isPair {
			got = parts{1, int64(class), int64(id)}
		}
		if got != want || isInt64 == isPair {
			t.Fatalf("got %v (Int64 %v, Pair %v), want %v", got, isInt64, isPair, want)
		}
	})
}

func TestParseInvertsString(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyParts.Draw(t, "key").key()
		if got, err := keys.Parse(want.String()); got != want || err != nil {
			t.Fatalf("Parse(%q) = %v, %v", want, got, err)
		}
	})
}

func TestCompareOrdersBySpaceThenNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := anyParts.Draw(t, "a"), anyParts.Draw(t, "b")
		want := slices.Compare(a[:], b[:])
		if got := keys.Compare(a.key(), b.key()); got != want || (a.key() == b.key()) != (want == 0) {
			t.Fatalf("Compare(%v, %v) = %d, want %d", a.key(), b.key(), got, want)
		}
	})
}

func TestTextAndOrderAreFixed(t *testing.T) {
	ordered := []struct {
		key  keys.Key
		text string
	}{
		{keys.Int64(math.MinInt64), "-9223372036854775808"},
		{keys.Key{}, "0"},
		{keys.Int64(1), "1"},
		{keys.Int64(math.MaxInt64), "9223372036854775807"},
		{keys.Pair(math.MinInt32, math.MaxInt32), "-2147483648,2147483647"},
		{keys.Pair(0, -1), "0,-1"},
		{keys.Pair(0, 1), "0,1"},
		{keys.Pair(7, math.MinInt32), "7,-2147483648"},
	}
	for i, a := range ordered {
		if got := a.key.String(); got != a.text {
			t.Errorf("String = %s, want %s", got, a.text)
		}
		for j, b := range ordered {
			if got, want := keys.Compare(a.key, b.key), cmp.Compare(i, j); got != want {
				t.Errorf("Compare(%s, %s) = %d, want %d", a.text, b.text, got, want)
			}
		}
	}
}

func TestParseRejects(t *testing.T) {
	for _, text := range []string{
		"", ",", "1,", ",1", "1,2,3", " 1", "1, 2", "0x10", "1.0", "1_000", "name",
		"9223372036854775808", "2147483648,0", "0,-2147483649",
	} {
		if key, err := keys.Parse(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("Parse(%q) = %v, %v; want an error that quotes the text", text, key, err)
		}
	}
}

func TestNamespacesTakeTheLow32Bits(t *testing.T) {
	table := func(name string) keys.Key {
		return map[string]keys.Key{"wide": keys.Int64(0x1_ffff_fffe), "negative": keys.Int64(-3), "pair": keys.Pair(8, -9)}[name]
	}
	for name, low := range map[string]int32{"wide": -2, "negative": -3, "pair": -9} {
		if got, want := keys.Namespace(-5, table)(name), keys.Pair(-5, low); got != want {
			t.Errorf("Namespace on %s = %v, want %v", name, got, want)
		}
		if got, want := keys.NamedNamespace(name, table)("negative"), keys.Pair(low, -3); got != want {
			t.Errorf("NamedNamespace(%s) = %v, want %v", name, got, want)
		}
	}
}
