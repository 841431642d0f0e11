//go:build unix

package fault

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

// moment is a reading of machineTime. Zero means never.
type moment = time.Duration

func thisMoment() moment { return moment(machineTime()) }

// span is the work that one call did under one key.
type span struct {
	// Called is when the call began, and Waiting when it was told that it must wait for this key.
	Called, Waiting moment
	// Began and Ended bound the callback. Ended is zero if the process was killed first.
	Began, Ended moment
	// Told is when the callback's context reported a loss.
	Told  moment
	Token int64
	Key   uint16
	// Victim is the process, and Style an index into chaosStyles.
	Victim, Style uint8
	Shared        bool
	// OnConnection marks DoTx and DoConn. Their work is their statements, so
	// they end with the sending of the last one that succeeded.
	OnConnection bool
	// Confirmed says that the lock is known to have lasted until Ended.
	Confirmed bool
	// Misplaced says that Guard found its transaction on another server than the lock.
	Misplaced bool
	// First marks one span of each call.
	First bool
}

// stall is a time in which a process did not run.
type stall struct {
	From, To moment
	Victim   uint8
}

// diary is one process's file of records. It is unbuffered, for SIGKILL, and a
// record can be rewritten as more is known.
type diary[Record span | stall] struct {
	file *os.File
	used atomic.Int64
}

const (
	spanFiles  = "spans-*"
	stallFiles = "stalls-*"
)

func newDiary[Record span | stall](dir, pattern string) (*diary[Record], error) {
	file, err := os.CreateTemp(dir, pattern)
	return &diary[Record]{file: file}, err
}

// entry is a place in a diary for the records of one call.
type entry[Record span | stall] struct {
	mu      sync.Mutex
	file    *os.File
	offset  int64
	records []Record
	err     error // of the first write that failed
}

func (d *diary[Record]) reserve(records ...Record) *entry[Record] {
	size := int64(binary.Size(records))
	return &entry[Record]{file: d.file, offset: d.used.Add(size) - size, records: records}
}

// update changes each record, and saves them. It returns the first failure to do so, ever.
func (e *entry[Record]) update(change func(*Record)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.records {
		change(&e.records[i])
	}
	if e.err == nil {
		var encoded []byte
		if encoded, e.err = binary.Append(nil, binary.LittleEndian, e.records); e.err == nil {
			_, e.err = e.file.WriteAt(encoded, e.offset)
		}
	}
	return e.err
}

// readDiaries returns what every process saved.
func readDiaries[Record span | stall](s *site, dir, pattern string) (all []Record) {
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	s.must(err)
	var unsaved Record
	for _, file := range files {
		encoded, err := os.ReadFile(file)
		s.must(err)
		records := make([]Record, len(encoded)/binary.Size(unsaved))
		_, err = binary.Decode(encoded, binary.LittleEndian, records)
		s.must(err)
		all = append(all, slices.DeleteFunc(records, func(r Record) bool { return r == unsaved })...)
	}
	return all
}
