// Package sidekey derives the keys that lockkit locks beside a user's. They are
// a format: versions that disagreed would not see each other's.
package sidekey

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/lockkit/lockkit/keys"
)

// Guard returns the key that transactions share while k's holder guards them.
func Guard(k keys.Key) keys.Key { return derive("guard", k) }

// Plea returns the key that a waiter for k shares when it cannot queue.
func Plea(k keys.Key) keys.Key { return derive("plea", k) }

// Edge returns the key that a nested call shares to show what it waits for.
// Package cycle says what k is.
func Edge(k keys.Key) keys.Key { return derive("edge", k) }

func derive(purpose string, k keys.Key) keys.Key {
	sum := sha256.Sum256([]byte("lockkit " + purpose + " " + k.String()))
	return keys.Int64(int64(binary.BigEndian.Uint64(sum[:])))
}
