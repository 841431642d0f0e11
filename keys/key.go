// Package keys defines advisory lock keys and how names become keys.
//
// A key is stored state: two versions of a program that derive different keys
// for one name stop excluding each other. No deriver's output changes, and
// neither does the text form of a [Key] or the order of [Compare].
package keys

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Key identifies an advisory lock within one database. It is comparable.
// PostgreSQL has two key spaces that never overlap, so Int64(1) != Pair(0, 1).
// The zero Key is Int64(0).
type Key struct {
	bits int64
	pair bool
}

// Int64 returns the key that pg_advisory_lock(v) takes.
func Int64(v int64) Key { return Key{bits: v} }

// Pair returns the key that pg_advisory_lock(class, id) takes.
func Pair(class, id int32) Key {
	return Key{bits: int64(class)<<32 | int64(uint32(id)), pair: true}
}

// Parse is the inverse of [Key.String].
func Parse(s string) (Key, error) {
	first, second, isPair := strings.Cut(s, ",")
	if !isPair {
		v, err := strconv.ParseInt(s, 10, 64)
		if err != nil {
			return Key{}, parseError(s, err)
		}
		return Int64(v), nil
	}
	class, err := strconv.ParseInt(first, 10, 32)
	if err != nil {
		return Key{}, parseError(s, err)
	}
	id, err := strconv.ParseInt(second, 10, 32)
	if err != nil {
		return Key{}, parseError(s, err)
	}
	return Pair(int32(class), int32(id)), nil
}

func parseError(s string, err error) error {
	return fmt.Errorf("keys: %q is not an int64 such as 42 or a pair of int32s such as 7,-1: %w", s, err)
}

// String returns "42" for Int64(42) and "7,-1" for Pair(7, -1).
func (k Key) String() string {
	if class, id, ok := k.Pair(); ok {
		return strconv.Itoa(int(class)) + "," + strconv.Itoa(int(id))
	}
	return strconv.FormatInt(k.bits, 10)
}

// Int64 returns the value of a key made by [Int64].
func (k Key) Int64() (v int64, ok bool) {
	if k.pair {
		return 0, false
	}
	return k.bits, true
}

// Pair returns the halves of a key made by [Pair].
func (k Key) Pair() (class, id int32, ok bool) {
	if !k.pair {
		return 0, 0, false
	}
	return int32(k.bits >> 32), int32(k.bits), true
}

// Compare gives the order in which several keys are locked: Int64 keys, then
// Pair keys, each signed and ascending.
func Compare(a, b Key) int {
	switch {
	case a.pair && b.pair:
		return cmp.Or(cmp.Compare(a.bits>>32, b.bits>>32), cmp.Compare(int32(a.bits), int32(b.bits)))
	case a.pair:
		return 1
	case b.pair:
		return -1
	}
	return cmp.Compare(a.bits, b.bits)
}
