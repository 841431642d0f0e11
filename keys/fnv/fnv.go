// Package fnv derives keys with the Fowler-Noll-Vo hashes. [Key64a] is
// lockkit's default. The 32-bit variants collide in ordinary use, and are for
// sharing locks with programs that use them.
package fnv

import (
	"hash/fnv"

	"github.com/lockkit/lockkit/keys"
)

// Key64a returns the 64-bit FNV-1a hash of name as an int64.
func Key64a(name string) keys.Key {
	h := fnv.New64a()
	h.Write([]byte(name))
	return keys.Int64(int64(h.Sum64()))
}

// Key64 returns the 64-bit FNV-1 hash of name as an int64. River and Coder use this variant.
func Key64(name string) keys.Key {
	h := fnv.New64()
	h.Write([]byte(name))
	return keys.Int64(int64(h.Sum64()))
}

// Key32a returns the 32-bit FNV-1a hash of name, zero-extended.
func Key32a(name string) keys.Key {
	h := fnv.New32a()
	h.Write([]byte(name))
	return keys.Int64(int64(h.Sum32()))
}

// Key32 returns the 32-bit FNV-1 hash of name, zero-extended.
func Key32(name string) keys.Key {
	h := fnv.New32()
	h.Write([]byte(name))
	return keys.Int64(int64(h.Sum32()))
}
