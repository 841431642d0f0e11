package sqlbackend

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// An opcode picks one of the server's advisory functions. It fits one decimal digit.
type opcode uint8

const (
	opRelease opcode = 1 << iota
	opShared
	opPair

	opcodes // their number

	opTry opcode = 0
)

// encode returns the opcode that does action to l, and l's key as 64 bits.
func encode(l backend.Lock, action opcode) (opcode, int64) {
	if l.Mode == backend.Shared {
		action |= opShared
	}
	if class, id, ok := l.Key.Pair(); ok {
		return action | opPair, int64(class)<<32 | int64(uint32(id))
	}
	bits, _ := l.Key.Int64()
	return action, bits
}

// allTriedBy reports whether op is the opcode that tries each of locks.
func allTriedBy(op opcode, locks []backend.Lock) bool {
	return !slices.ContainsFunc(locks, func(l backend.Lock) bool {
		own, _ := encode(l, opTry)
		return own != op
	})
}

func decodeKey(bits int64, pair bool) keys.Key {
	if pair {
		return keys.Pair(int32(bits>>32), int32(bits))
	}
	return keys.Int64(bits)
}

// opList builds two parallel PostgreSQL arrays in text form: opcodes and keys.
type opList struct{ ops, keys []byte }

func (o *opList) reset() { o.ops, o.keys = o.ops[:0], o.keys[:0] }

func (o *opList) add(action opcode, locks ...backend.Lock) *opList {
	for _, l := range locks {
		if len(o.ops) > 0 {
			o.ops, o.keys = append(o.ops, ','), append(o.keys, ',')
		}
		op, bits := encode(l, action)
		o.ops = append(o.ops, '0'+byte(op))
		o.keys = strconv.AppendInt(o.keys, bits, 10)
	}
	return o
}

func (o *opList) arrays() (ops, keys string) {
	return "{" + string(o.ops) + "}", "{" + string(o.keys) + "}"
}

// keyArray returns the keys of locks alone, and uses o as its buffer.
func (o *opList) keyArray(locks []backend.Lock) string {
	o.reset()
	return "{" + string(o.add(opTry, locks...).keys) + "}"
}

// timeoutMillis returns d as a server timeout, where zero means none. It rounds
// up, and gives zero for the 25 days and more that the server cannot count.
func timeoutMillis(d time.Duration) int64 {
	if ms := max(1, int64((d-1)/time.Millisecond)+1); ms <= math.MaxInt32 {
		return ms
	}
	return 0
}
