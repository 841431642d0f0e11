package compat

import (
	"encoding/binary"
	"math/bits"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/internal/namebytes"
)

// HashText returns the key of pg_advisory_lock(hashtext(name)), which has 32
// bits. It matches on a little-endian server, in a UTF8 database, under a
// deterministic collation.
func HashText(name string) keys.Key {
	_, low := lookup3(namebytes.Of(name))
	return keys.Int64(int64(int32(low)))
}

// HashTextExtended returns the key of pg_advisory_lock(hashtextextended(name, 0)),
// which has 64 bits. It matches where [HashText] does.
func HashTextExtended(name string) keys.Key {
	high, low := lookup3(namebytes.Of(name))
	return keys.Int64(int64(high)<<32 | int64(low))
}

// lookup3 is Bob Jenkins's public-domain hash as PostgreSQL varies it: with
// its own initial state, a full last block mixed like any other, and the tail's
// third word moved up a byte.
func lookup3(data []byte) (high, low uint32) {
	const blockSize = 12
	a := 0x9e3779b9 + uint32(len(data)) + 3923095
	b, c := a, a
	for ; len(data) >= blockSize; data = data[blockSize:] {
		a, b, c = a+word(data), b+word(data[4:]), c+word(data[8:])
		a, c = mix(a, c, b, 4)
		b, a = mix(b, a, c, 6)
		c, b = mix(c, b, a, 8)
		a, c = mix(a, c, b, 16)
		b, a = mix(b, a, c, 19)
		c, b = mix(c, b, a, 4)
	}

	var tail [blockSize]byte
	copy(tail[:], data)
	a, b, c = a+word(tail[:]), b+word(tail[4:]), c+word(tail[8:])<<8
	c = finish(c, b, 14)
	a = finish(a, c, 11)
	b = finish(b, a, 25)
	c = finish(c, b, 16)
	a = finish(a, c, 4)
	b = finish(b, a, 14)
	return b, finish(c, b, 24)
}

func word(data []byte) uint32 { return binary.LittleEndian.Uint32(data) }

func mix(x, y, z uint32, turn int) (newX, newY uint32) {
	return (x - y) ^ bits.RotateLeft32(y, turn), y + z
}

func finish(x, y uint32, turn int) uint32 { return (x ^ y) - bits.RotateLeft32(y, turn) }
