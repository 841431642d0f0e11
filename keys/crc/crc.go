// Package crc derives keys with CRC32 (IEEE), to share locks with programs
// that do the same. Keys of 32 bits collide in ordinary use, as "ticket:7219"
// and "user:379939" do here, so prefer a 64-bit deriver otherwise.
package crc

import (
	"hash/crc32"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/internal/namebytes"
)

// Unsigned returns the CRC32 of name, zero-extended, as lockjaw does.
func Unsigned(name string) keys.Key { return keys.Int64(int64(sum(name))) }

// Signed returns the CRC32 of name as an int32, sign-extended, as
// django-pglocks 1.x does. keys.Namespace(1, Signed) gives the keys of
// Zencoder's locker gem.
func Signed(name string) keys.Key { return keys.Int64(int64(int32(sum(name)))) }

func sum(name string) uint32 { return crc32.ChecksumIEEE(namebytes.Of(name)) }
