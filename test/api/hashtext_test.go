package api

import (
	"math/rand/v2"
	"testing"

	"github.com/lib/pq"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/test/testenv"
)

// generatedNames has every length up to 100 characters, of one to four bytes each.
func generatedNames() []string {
	random := rand.New(rand.NewPCG(1, 2))
	var names []string
	for _, highest := range []rune{0x7f, 0x7ff, 0xffff, 0x10ffff} {
		for i := range 1000 {
			name := make([]rune, i%101)
			for j := range name {
				name[j] = 1 + random.Int32N(highest) // text cannot hold NUL
			}
			names = append(names, string(name))
		}
	}
	return names
}

func TestHashTextMatchesServer(t *testing.T) {
	names := generatedNames()
	var short, long []int64
	err := testenv.Open(t, "postgres", pgtest.DSN(t)).QueryRow(`
		SELECT array_agg(hashtext(name) ORDER BY n), array_agg(hashtextextended(name, 0) ORDER BY n)
		FROM unnest($1::text[]) WITH ORDINALITY AS names (name, n)`,
		pq.Array(names)).Scan(pq.Array(&short), pq.Array(&long))
	if err != nil {
		t.Fatal(err)
	}
	for i, name := range names {
		if got := compat.HashText(name); got != keys.Int64(short[i]) {
			t.Fatalf("HashText(%q) = %v, the server says %d", name, got, short[i])
		}
		if got := compat.HashTextExtended(name); got != keys.Int64(long[i]) {
			t.Fatalf("HashTextExtended(%q) = %v, the server says %d", name, got, long[i])
		}
	}
}
