package memory_test

import (
	"context"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

func TestLeaseRunsOnlyBetweenCalls(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.connect(exclusive(2))
		c, err := f.Connect(f.Context(), time.Minute)
		f.must(err)
		f.try(c, exclusive(1))
		time.Sleep(time.Minute - 1)
		f.must(c.Renew())
		f.wantErr(<-wait(c, exclusive(2), time.Hour+time.Second), backend.ErrBusy)
		time.Sleep(time.Minute - 1)
		f.wantTable("1X@2 2X@1")
		time.Sleep(time.Nanosecond)
		f.wantTable("2X@1")
		f.wantErr(c.Renew(), backend.ErrLost)
		f.wantErr(c.Close(), backend.ErrLost)
	})
}

func TestWaitEnds(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(f fixture, holder backend.Conn, giveUp func())
		want error
		left string
	}{
		"interrupt": {func(f fixture, holder backend.Conn, _ func()) {
			f.must(holder.Interrupt(2, exclusive(2).Key))
			f.wantTable("1X@1 1X?2 2X@2")
			f.must(holder.Interrupt(2, exclusive(1).Key))
		}, backend.ErrBusy, "1X@1 2X@2"},
		"terminate": {func(f fixture, _ backend.Conn, _ func()) {
			f.Terminate(99)
			f.Terminate(2)
		}, backend.ErrLost, "1X@1"},
		"given up":      {func(_ fixture, _ backend.Conn, giveUp func()) { giveUp() }, backend.ErrLost, "1X@1 2X@2"},
		"holder closes": {func(f fixture, holder backend.Conn, _ func()) { f.must(holder.Close()) }, nil, "1X@2 2X@2"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				holder := f.connect(exclusive(1))
				ctx, giveUp := context.WithCancel(f.Context())
				defer giveUp()
				c, err := f.Connect(ctx, day)
				f.must(err)
				defer c.Close()
				f.try(c, exclusive(2))
				start, result := time.Now(), wait(c, exclusive(1), time.Hour)
				test.end(f, holder, giveUp)
				f.wantErr(<-result, test.want)
				f.wantTable(test.left)
				if took := time.Since(start); took != 0 {
					f.Errorf("took %v", took)
				}
			})
		})
	}
}

func TestBackendMustBeConstructed(t *testing.T) {
	for _, b := range []*memory.Backend{nil, {}} {
		_, err := b.Traits()
		fixture{T: t}.wantErr(err, backend.ErrInvalid)
	}
}
