// Package compat derives the keys that other tools use, so that a Go program
// can share their locks.
//
// The functions that take a name are [keys.Deriver]s. The others return the
// one key that a migration tool holds while it runs.
package compat

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/internal/namebytes"
)

// WithAdvisoryLock returns the key of the Ruby gem with_advisory_lock, from
// version 2.0, for a string name and no prefix. It has 31 bits.
func WithAdvisoryLock(name string) keys.Key {
	return keys.Pair(int32(checksum(name)&math.MaxInt32), 0)
}

// DjangoPGLock returns the key of django-pglock: the first 8 bytes of SHA-256, little endian.
func DjangoPGLock(name string) keys.Key {
	sum := sha256.Sum256(namebytes.Of(name))
	return keys.Int64(int64(binary.LittleEndian.Uint64(sum[:])))
}

// DjangoPGLocks2 returns the key of django-pglocks 2.0: the first 8 bytes of
// SHA-256, big endian. For django-pglocks 1.x use crc.Signed.
func DjangoPGLocks2(name string) keys.Key {
	sum := sha256.Sum256(namebytes.Of(name))
	return keys.Int64(int64(binary.BigEndian.Uint64(sum[:])))
}

func checksum(text string) uint32 { return crc32.ChecksumIEEE(namebytes.Of(text)) }
