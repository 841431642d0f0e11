package sqlbackend

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The server keeps no record of why a lock was freed, so a death is inferred.
//
// A session that is still listed has released, unless it is on its way out: a
// dying one frees its locks a moment before it leaves the list. So one that
// shows no sign of life is looked at again. So is one that is only seen to be in
// a transaction: a dying session starts one more to drop its temporary tables.
//
// A session that is gone has died, unless it was pinned and the database has
// counted no rollback since it was seen. A pinned session dies by rolling back,
// and reports that before it leaves the list.

const (
	// dyingTime is far longer than a dying session stays listed.
	dyingTime      = 100 * time.Millisecond
	firstLookAgain = 100 * time.Microsecond
)

// mark is what [backend.Entry.Mark] holds: two hashes, made by the server.
type mark struct {
	session int32
	// rollbacks is zero if a death might not move it.
	rollbacks int32
}

func (m mark) pack() int64 { return int64(m.session)<<32 | int64(uint32(m.rollbacks)) }

func unpackMark(packed int64) mark {
	return mark{session: int32(packed >> 32), rollbacks: int32(packed)}
}

// sighting is what the server says of a pid now.
type sighting struct {
	mark
	listed bool
	// hidden: the session is another role's, so that it shows no sign of life while idle.
	hidden bool
	// discarded: its last statement freed its locks, as a pooler's does for a client that has gone.
	discarded bool
	activity  activity
}

// activity is what a session is doing, as sightingsFormat names it.
type activity string

const (
	// serving: it is talking to its client, waiting for an advisory lock, or pinned and at work.
	serving activity = "serving"
	// inTransaction may also be the first or the last instant of droppingSchema.
	inTransaction  activity = "in transaction"
	droppingSchema activity = "dropping"
)

// trail is what the looks at one pid have shown so far.
type trail struct {
	sighting
	timesInTransaction int
	droppedSchema      bool
}

func (t trail) after(s sighting) trail {
	t.sighting = s
	t.droppedSchema = t.droppedSchema || s.activity == droppingSchema
	if s.activity == inTransaction {
		t.timesInTransaction++
	}
	return t
}

type fate int

const (
	fateUnknown fate = iota
	fateReleased
	fateDied
)

// fateOf judges the session that was seen. After dyingTime, lastLook forces an answer.
func (t trail) fateOf(seen mark, lastLook bool) fate {
	switch {
	case !t.listed && seen.rollbacks != 0 && t.rollbacks == seen.rollbacks:
		return fateReleased
	case !t.listed, t.session != seen.session, t.discarded:
		return fateDied
	case t.activity == serving, !t.droppedSchema && (t.timesInTransaction > 1 || lastLook && t.hidden):
		return fateReleased
	case lastLook:
		return fateDied
	}
	return fateUnknown
}

// Died implements [backend.Conn].
func (c *conn) Died(seen []backend.Entry) ([]int, error) {
	undecided := make(map[int][]mark)
	for _, e := range seen {
		if m := unpackMark(e.Mark); e.PID != 0 && !slices.Contains(undecided[e.PID], m) {
			undecided[e.PID] = append(undecided[e.PID], m)
		}
	}
	var died []int
	trails := make(map[int]trail, len(undecided))
	for pause, paused := time.Duration(0), time.Duration(0); len(undecided) > 0; pause = max(firstLookAgain, 2*pause) {
		time.Sleep(pause)
		paused += pause
		sightings, err := c.lookAt(slices.Collect(maps.Keys(undecided)))
		if err != nil {
			return nil, err
		}
		for pid, marks := range undecided {
			trails[pid] = trails[pid].after(sightings[pid])
			fates := make([]fate, len(marks))
			for i, m := range marks {
				fates[i] = trails[pid].fateOf(m, paused >= dyingTime)
			}
			if slices.Contains(fates, fateDied) {
				died = append(died, pid)
			} else if slices.Contains(fates, fateUnknown) {
				continue
			}
			delete(undecided, pid)
		}
	}
	slices.Sort(died)
	return died, nil
}

func (c *conn) lookAt(pids []int) (map[int]sighting, error) {
	texts := make([]string, len(pids))
	for i, pid := range pids {
		texts[i] = strconv.Itoa(pid)
	}
	sightings := make(map[int]sighting, len(pids))
	return sightings, c.attempt(func() error {
		return readInTx(c.ctx, c.pooled, fmt.Sprintf(sightingsFormat, strings.Join(texts, ",")), func(rows *sql.Rows) error {
			var (
				pid       int
				s         sighting
				rollbacks sql.NullInt32
			)
			err := rows.Scan(&pid, &s.listed, &s.hidden, &s.session, &s.discarded, &s.activity, &rollbacks)
			s.rollbacks = rollbacks.Int32
			sightings[pid] = s
			return err
		})
	})
}
