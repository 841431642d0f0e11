package sqlpool

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// discardTimeout bounds the borrowing of a connection that is to be discarded.
// A driver may ping it first, and drops it when the ping times out.
const discardTimeout = 50 * time.Millisecond

// DiscardIdle closes the connections that are idle now. It waits for no answer
// from the server, so a silent network does not delay it.
func (p *Pool) DiscardIdle() {
	var discards sync.WaitGroup
	for range p.db.Stats().Idle {
		discards.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), discardTimeout)
			defer cancel()
			if conn, err := p.db.Conn(ctx); err == nil {
				Destroy(conn)
			}
		})
	}
	discards.Wait()
}

// WatchForSilence takes the context of a [backend.Backend.Connect]. If it ends
// with ErrLost before stop is called, the next search first discards the idle
// connections, each of which would otherwise cost a timeout of its own.
func (p *Pool) WatchForSilence(ctx context.Context) (stop func()) {
	return p.silence.watch(ctx)
}

// silence looks at the contexts when it is asked. A callback on each could run
// after the search that it was meant to precede.
type silence struct {
	mu      sync.Mutex
	watched map[*context.Context]struct{}
	fell    bool
}

func (s *silence) watch(ctx context.Context) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched == nil {
		s.watched = make(map[*context.Context]struct{})
	}
	s.watched[&ctx] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, ok := s.watched[&ctx]; ok {
			s.forget(&ctx)
		}
	}
}

func (s *silence) forget(ctx *context.Context) {
	delete(s.watched, ctx)
	s.fell = s.fell || errors.Is(context.Cause(*ctx), backend.ErrLost)
}

// settle calls discard if a silence fell since the last call. Other callers wait for it.
func (s *silence) settle(discard func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx := range s.watched {
		if (*ctx).Err() != nil {
			s.forget(ctx)
		}
	}
	if s.fell {
		s.fell = false
		discard()
	}
}
