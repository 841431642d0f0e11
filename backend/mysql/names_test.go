package mysqlbackend

import (
	"math"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// A build that fails this does not exclude the released ones. Never change the vectors.
func TestNamesAreFrozen(t *testing.T) {
	suffixes := strings.Fields(":0 :1 :2 :3 :4 :5 :6 :7 :8 :9 :a :b :c :d :e :f")
	if readers != len(suffixes) {
		t.Fatalf("there are %d reader names, want %d", readers, len(suffixes))
	}
	for _, v := range []struct {
		db   database
		key  keys.Key
		gate string
	}{
		{"myapp", keys.Int64(42), "lk:c1b70247946b:42"},
		{"myapp", keys.Int64(0), "lk:c1b70247946b:0"},
		{"myapp", keys.Int64(math.MinInt64), "lk:c1b70247946b:-9223372036854775808"},
		{"myapp", keys.Pair(0, 42), "lk:c1b70247946b:0,42"},
		{"myapp", keys.Pair(math.MinInt32, math.MinInt32), "lk:c1b70247946b:-2147483648,-2147483648"},
		{"MyApp", keys.Int64(42), "lk:4de339ce6a64:42"},
		{"", keys.Int64(42), "lk:e3b0c44298fc:42"},
		{"größe", keys.Int64(42), "lk:d353a2671b67:42"},
	} {
		name := namesIn(v.db, nil).literals(v.key)
		if got := name(gate); got != "'"+v.gate+"'" {
			t.Errorf("the gate of %v in %q is %s, want %s", v.key, v.db, got, v.gate)
		}
		for i, suffix := range suffixes {
			if got := name(part(i)); got != "'"+v.gate+suffix+"'" {
				t.Errorf("reader name %d of %v in %q is %s, want %s", i, v.key, v.db, got, v.gate+suffix)
			}
		}
		if waiting := v.gate + ":w18446744073709551615"; len(waiting) > maxNameLength {
			t.Errorf("MySQL would refuse %s", waiting)
		}
	}
}

func TestAliasIsChecked(t *testing.T) {
	one, two := keys.Int64(1), keys.Int64(2)
	for _, c := range []struct {
		key  keys.Key
		name string
		flaw string
	}{
		{one, "Größe", ""},
		{two, "Grösse", ""},
		{two, "lk:mine", ""},
		{two, strings.Repeat("锁", 64), ""},
		{two, strings.Repeat("x", 65), "1 to 64"},
		{two, "", "1 to 64"},
		{two, "a\x00b", "NUL"},
		{two, "\xff", "UTF-8"},
		{two, "🔒", "U+FFFF"},
		{two, "LockKit:use:7", "own names"},
		{two, "LK:c1b70247946b:42", "own names"},
		{two, "Größe", "same lock"},
		{two, "gRÖße", "same lock"},
		{one, "other", "second"},
	} {
		want := backend.ErrInvalid
		if c.flaw == "" {
			want = nil
		}
		t.Run(c.name, func(t *testing.T) { wantErr(t, aliases{one: "Größe"}.add(c.key, c.name), want, c.flaw) })
	}
}

func TestAliasTextNeverReachesAStatement(t *testing.T) {
	const text = "'); DROP TABLE t; -- */"
	k := keys.Int64(1)
	n := namesIn("myapp", aliases{k: text})
	for _, statement := range []string{
		step{action: tryAlias, lock: backend.Lock{Key: k}}.literalSQL(n),
		waitSQL(mysql, waitTag{stem: n.stem(k)}, 1, waitAtGateSQL(n.literals(k), "1", "1")),
		usesSQL(n, []keys.Key{k}),
		cleanSQL(n.aliases),
	} {
		if strings.Contains(statement, "DROP") {
			t.Errorf("the alias is in %s", statement)
		}
	}
}
