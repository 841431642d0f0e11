package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func tokenCases() []testCase {
	return []testCase{
		{
			name: "token/Clock", rule: "Clock counts microseconds since 1970, and each reading exceeds every earlier one on any session",
			sessions: 2, play: clockRises,
		},
		{
			name: "token/Token", rule: "a token is the same throughout a hold, and greater than any earlier holder's, even one that died",
			sessions: 4, play: tokensRise,
		},
	}
}

func (s *scene) token(ctx context.Context) int64 {
	token, err := advisory.Token(ctx)
	s.must("Token", err)
	return token
}

func tokensRise(s *scene) {
	a, b, k := s.locker(advisory.WithMaxConns(1)), s.locker(advisory.WithMaxConns(1)), s.key()
	var last int64
	hold := func(l *advisory.Locker) *advisory.Lock {
		held := s.lock(l, advisory.Key(k))
		last = expectGreater(s, "the next holder's token", s.token(held.Context()), last)
		expectEqual(s, "its token, asked again", s.token(held.Context()), last)
		return held
	}
	for _, l := range []*advisory.Locker{a, a, b, a} {
		s.expect("Unlock", hold(l).Unlock(), nil)
	}
	hold(b)
	terminateEntry(s, entryOf(s, s.inspect, k, writer))
	hold(a)
}

func (p *peer) clock() (micros int64) {
	p.s.must(p.name+" reads the clock", p.use(func(c backend.Conn) (err error) {
		micros, err = c.Clock()
		return err
	}))
	return micros
}

func expectGreater(s *scene, what string, got, earlier int64) int64 {
	if got <= earlier {
		s.fail(fmt.Sprintf("%s: more than %d", what, earlier), fmt.Sprintf("%d, which is not", got))
	}
	return got
}

func clockRises(s *scene) {
	const readings, skew = 30, 24 * time.Hour
	a, b := s.connect("A"), s.connect("B")
	last := a.clock()
	if read := time.UnixMicro(last); time.Since(read).Abs() > skew {
		s.fail("a reading near "+time.Now().String(), "a reading of "+read.String())
	}
	for i := range readings {
		p := []*peer{a, a, b}[i%3]
		last = expectGreater(s, p.name+"'s next reading", p.clock(), last)
	}
}
