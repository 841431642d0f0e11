//go:build unix

package fault

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// machineTime reads a clock that all processes share, in nanoseconds.
func machineTime() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return now.Nano()
}

// cell is the data that one key guards.
type cell struct {
	count int64
	// stamp is when its last writer's work began, which identifies that writer.
	stamp int64
}

const cellSize = 16

func (c cell) appendTo(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, uint64(c.count)), uint64(c.stamp))
}

func int64At(b []byte, i int) int64 { return int64(binary.LittleEndian.Uint64(b[8*i:])) }

// span is the work that one call did under one key.
type span struct {
	began, ended int64
	saw          cell
	key          uint16
	shared       bool
	// confirmed says that the call returned nil. No promise covers the others.
	confirmed bool
	// first marks one span of each call.
	first bool
}

const spanSize = 37

func (s span) appendTo(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(s.began))
	b = binary.LittleEndian.AppendUint64(b, uint64(s.ended))
	b = binary.LittleEndian.AppendUint16(s.saw.appendTo(b), s.key)
	for _, flag := range [...]bool{s.shared, s.confirmed, s.first} {
		if b = append(b, 0); flag {
			b[len(b)-1] = 1
		}
	}
	return b
}

func decodeSpan(b []byte) span {
	return span{
		began: int64At(b, 0), ended: int64At(b, 1), saw: cell{count: int64At(b, 2), stamp: int64At(b, 3)},
		key: binary.LittleEndian.Uint16(b[32:]), shared: b[34] == 1, confirmed: b[35] == 1, first: b[36] == 1,
	}
}

// checkHistory takes one key's confirmed spans. No two that conflict may
// overlap, and each must have seen the previous writer's update.
//
// A holder that lost its lock may write at any time, since nothing fences it
// off, so a span that saw such a write is excused from the second rule.
func checkHistory(spans []span) (violations []string) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.began, b.began) })
	isConfirmedWriter := func(stamp int64) bool {
		i, found := slices.BinarySearchFunc(spans, stamp, func(s span, at int64) int { return cmp.Compare(s.began, at) })
		return found && !spans[i].shared
	}
	var writer, latest span // the last writer to begin, and whoever ends last
	for _, s := range spans {
		rival := latest
		if s.shared {
			rival = writer
		}
		wrote := cell{count: writer.saw.count + 1, stamp: writer.began}
		switch {
		case s.began < rival.ended:
			violations = append(violations, fmt.Sprintf("%+v overlaps %+v", s, rival))
		case s.saw != wrote && isConfirmedWriter(s.saw.stamp):
			violations = append(violations, fmt.Sprintf("%+v missed the update of %+v", s, writer))
		}
		if !s.shared {
			writer = s
		}
		if s.ended > latest.ended {
			latest = s
		}
	}
	return violations
}

func TestHistoryCheckFindsOverlapsAndLostUpdates(t *testing.T) {
	t.Parallel()
	writer, afterWriter := span{began: 10, ended: 20}, cell{count: 1, stamp: 10}
	for name, c := range map[string]struct {
		history []span
		want    int
	}{
		"writers in turn":       {[]span{{began: 21, ended: 30, saw: afterWriter}, writer}, 0},
		"readers together":      {[]span{{began: 1, ended: 9, shared: true}, {began: 2, ended: 8, shared: true}, writer}, 0},
		"a lost holder's write": {[]span{writer, {began: 21, ended: 30, saw: cell{count: 9, stamp: 5}}}, 0},
		"two writers":           {[]span{writer, {began: 19, ended: 30, saw: afterWriter}}, 1},
		"a reader in a write":   {[]span{writer, {began: 11, ended: 12, shared: true}}, 1},
		"a write in a read":     {[]span{{began: 1, ended: 50, shared: true}, {began: 2, ended: 3, shared: true}, writer}, 1},
		"a lost update":         {[]span{writer, {began: 21, ended: 30, saw: afterWriter}, {began: 31, ended: 40, saw: afterWriter}}, 1},
	} {
		for i, s := range c.history {
			c.history[i] = decodeSpan(s.appendTo(nil))
		}
		if got := checkHistory(c.history); len(got) != c.want {
			t.Errorf("%s: got violations %q, want %d", name, got, c.want)
		}
	}
}
