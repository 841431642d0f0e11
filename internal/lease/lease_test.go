package lease

import (
	"testing"
	"time"
)

const (
	ms = time.Millisecond
	s  = time.Second
)

func TestTerms(t *testing.T) {
	for lease, want := range map[time.Duration]Terms{
		s:      {Lease: s, Heartbeat: 250 * ms, Trust: 800 * ms, Connect: 5 * s},
		15 * s: {Lease: 15 * s, Heartbeat: 250 * ms, Trust: 12 * s, Connect: 15 * s},
	} {
		if got := TermsOf(lease); got != want {
			t.Errorf("TermsOf(%v) = %+v, want %+v", lease, got, want)
		}
	}
	for _, c := range []struct{ lease, harmless, want time.Duration }{
		{15 * s, 0, 500 * ms}, {15 * s, 10 * s, 500 * ms}, {15 * s, 50 * ms, 50 * ms}, {1200 * ms, 0, 200 * ms}, {s, 1, ms},
	} {
		if got := TermsOf(c.lease).Slice(c.harmless); got != c.want {
			t.Errorf("the slice of a %v lease, where %v is harmless, is %v, want %v", c.lease, c.harmless, got, c.want)
		}
	}
}

func TestTrustEnds(t *testing.T) {
	for name, c := range map[string]struct {
		events func(*Lease)
		want   time.Duration
	}{
		"while connecting":                   {func(*Lease) {}, 10 * s},
		"from the connection":                {func(l *Lease) { l.Connected(3 * s) }, 11 * s},
		"from the question, not the answer":  {func(l *Lease) { l.Connected(0); l.Answered(2 * s) }, 10 * s},
		"whatever is sent and not answered":  {func(l *Lease) { l.Connected(0); l.Renewing(7 * s) }, 8 * s},
		"later during a wait":                {func(l *Lease) { l.Connected(0); l.Waiting(s, 30*s) }, 39 * s},
		"sooner again once that is answered": {func(l *Lease) { l.Connected(0); l.Waiting(s, 30*s); l.Answered(s) }, 9 * s},
	} {
		l := Connecting(TermsOf(10*s), 0)
		if c.events(&l); !l.Trusted(c.want-1) || l.Trusted(c.want) {
			t.Errorf("%s: trust ends at %v, want %v", name, l.expiry, c.want)
		}
	}
}

func TestOnlyAHeartbeatPutsOffTheNext(t *testing.T) {
	l := Connecting(TermsOf(s), 0)
	l.Connected(s)
	l.Answered(1200 * ms)
	if l.HeartbeatDue(1249*ms) || !l.HeartbeatDue(1250*ms) || l.NextCheck(1200*ms) != 1250*ms {
		t.Errorf("the heartbeat is due at %v, want 1.25s", l.heartbeat)
	}
	if got := l.NextCheck(1900 * ms); got != 2*s {
		t.Errorf("with a heartbeat overdue the next check is at %v, want the expiry at 2s", got)
	}
	l.Renewing(1900 * ms)
	if l.RenewSoon(); !l.HeartbeatDue(1900 * ms) {
		t.Error("RenewSoon made no heartbeat due")
	}
}
