package turnstile

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheFirstFewAreAdmittedAndTold(t *testing.T) {
	type caller struct {
		*Ticket[string]
		moved chan struct{}
		known Position
	}
	const width = 2
	var (
		turnstiles Turnstiles[string]
		line       []*caller
	)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		if i := rng.IntN(8); i < len(line) {
			line[i].Leave()
			line[i].Leave()
			line = slices.Delete(line, i, i+1)
		} else {
			c := &caller{moved: make(chan struct{}, 1)}
			c.Ticket = turnstiles.Join("key", width, c.moved)
			c.known, line = c.Position(), append(line, c)
		}
		for i, c := range line {
			want := Position{Admitted: i < width, First: i == 0, Line: len(line)}
			if got := c.Position(); got != want {
				t.Fatalf("caller %d is at %+v, want %+v", i, got, want)
			}
			if moved := want.Admitted != c.known.Admitted || want.First != c.known.First; moved != (len(c.moved) == 1) {
				t.Fatalf("caller %d went from %+v to %+v with %d signals", i, c.known, want, len(c.moved))
			} else if c.known = want; moved {
				<-c.moved
			}
		}
		if len(line) == 0 && len(turnstiles.lines) > 0 {
			t.Fatal("an empty turnstile is remembered")
		}
	}
}

func TestALineIsBriskOnlyWhileItKeepsMoving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turnstiles Turnstiles[string]
		ticket := turnstiles.Join("key", 1, nil)
		for range 2 {
			for served := range briskAfter + 1 {
				if ticket.Position().Brisk {
					t.Fatalf("brisk after %d", served)
				}
				ticket.Served()
				time.Sleep(briskGap - 1)
			}
			if !ticket.Position().Brisk {
				t.Fatal("not brisk after a quick run")
			}
			time.Sleep(time.Nanosecond)
		}
	})
}
