package sqlbackend

import (
	"math"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

func TestKeysSurviveEncoding(t *testing.T) {
	for _, k := range []keys.Key{
		keys.Int64(0), keys.Int64(-1), keys.Int64(math.MinInt64), keys.Int64(math.MaxInt64),
		keys.Pair(0, 0), keys.Pair(0, -1), keys.Pair(-1, 0), keys.Pair(math.MinInt32, math.MaxInt32),
	} {
		op, bits := encode(backend.Lock{Key: k, Mode: backend.Shared}, opRelease)
		if got := decodeKey(bits, op&opPair != 0); got != k || op&^opPair != opShared|opRelease {
			t.Errorf("%v came back as %v, with opcode %d", k, got, op)
		}
	}
}

func TestOpListIsTwoArrays(t *testing.T) {
	list := new(opList).add(opRelease, backend.Lock{Key: keys.Int64(-5)}).add(opTry, backend.Lock{Key: keys.Pair(1, -1), Mode: backend.Shared})
	if ops, bits := list.arrays(); ops != "{1,6}" || bits != "{-5,8589934591}" {
		t.Errorf("arrays = %s, %s", ops, bits)
	}
}

func TestTimeoutIsNeverShortenedOrTurnedOffByRounding(t *testing.T) {
	for d, want := range map[time.Duration]int64{
		0: 1, 1: 1, time.Millisecond: 1, time.Millisecond + 1: 2,
		math.MaxInt32 * time.Millisecond: math.MaxInt32, math.MaxInt32*time.Millisecond + 1: 0, backend.Forever: 0,
	} {
		if got := timeoutMillis(d); got != want {
			t.Errorf("timeoutMillis(%v) = %d, want %d", d, got, want)
		}
	}
}

func TestQualifySpellsOutNamesAndOperators(t *testing.T) {
	const want = `pg_catalog.f(a OPERATOR(pg_catalog.<<) 1) OPERATOR(pg_catalog.>=) b::pg_catalog.text`
	if got := qualify(`@f(a @<< 1) @>= b::@text`); got != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyUniformBatchesHaveAShape(t *testing.T) {
	for s, want := range map[shape]bool{
		{[maxShape]opcode{opPair}, 1}:                         true,
		{[maxShape]opcode{opRelease | opShared, opShared}, 2}: true,
		{[maxShape]opcode{opTry, opShared}, 2}:                false,
		{[maxShape]opcode{opTry, opTry, opPair}, 3}:           false,
	} {
		if s.uniform() != want {
			t.Errorf("%v: uniform = %v", s, !want)
		}
	}
}

func TestHealthIsReadFromARowCount(t *testing.T) {
	for rows, want := range map[int64]sqlpool.Health{1: {}, 2: {ReadOnly: true}, 3: {Standbys: 1}, 6: {Standbys: 2, ReadOnly: true}} {
		if got := decodeHealth(rows); got != want {
			t.Errorf("%d rows = %+v, want %+v", rows, got, want)
		}
	}
}
