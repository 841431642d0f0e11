// Package namebytes lets hash functions read a name without copying it.
package namebytes

import "unsafe"

// Of returns name's own bytes, which must not be changed. A conversion would
// allocate, because the standard library's assembly makes its input escape.
func Of(name string) []byte { return unsafe.Slice(unsafe.StringData(name), len(name)) }
