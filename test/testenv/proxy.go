package testenv

import (
	"bytes"
	"context"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy is a TCP proxy on 127.0.0.1 that plays a slow or a dead network.
// Its methods are safe for concurrent use.
type Proxy struct {
	dsn        string
	tb         testing.TB
	ended      context.Context
	goroutines sync.WaitGroup

	delay      atomic.Int64 // a time.Duration
	conns      atomic.Int64
	roundTrips atomic.Int64
	refusing   atomic.Bool

	mu         sync.Mutex
	target     endpoint
	accepted   int           // connections so far, which also numbers them from 1
	lastSilent int           // a silence covers the connections up to this one
	restored   chan struct{} // nil unless silent; closed by Restore
	trap       *trap
	unreset    context.Context // ends at the next Reset
	reset      context.CancelFunc
}

// trap silences the proxy at a chosen client message.
type trap struct {
	matches func([]byte) bool
	forward bool
	sprung  chan struct{}
}

// StartProxy starts a proxy to the server of a PostgreSQL or MySQL DSN. When
// the test ends it closes every connection, which frees any driver call that is
// stuck on one; a test whose later-registered cleanups need the network must
// Restore it first.
func StartProxy(tb testing.TB, dsn string) *Proxy {
	tb.Helper()
	target := endpointOf(tb, dsn)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(tb, "start a proxy", err)

	ended, end := context.WithCancel(context.Background())
	p := &Proxy{
		dsn:    redirect(tb, dsn, int(netip.MustParseAddrPort(listener.Addr().String()).Port())),
		tb:     tb,
		target: target,
		ended:  ended,
	}
	p.unreset, p.reset = context.WithCancel(context.Background())
	p.goroutines.Go(func() {
		for {
			client, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			if p.refusing.Load() {
				abort(client)
			}
			number, target, unreset := p.register()
			p.goroutines.Go(func() {
				defer context.AfterFunc(unreset, func() { abort(client) })()
				p.relay(client, number, target)
			})
		}
	})
	tb.Cleanup(func() {
		listener.Close()
		end()
		p.goroutines.Wait()
	})
	return p
}

func (p *Proxy) register() (number int, target endpoint, unreset context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns.Add(1)
	p.accepted++
	return p.accepted, p.target, p.unreset
}

func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // fails only if conn is closed already
	conn.Close()
}

// DSN returns the DSN given to [StartProxy], as seen through the proxy.
func (p *Proxy) DSN() string { return p.dsn }

// Repoint sends new connections to dsn's server, as a changed DNS name would.
// Open ones stay where they are. The user, password and database do not change.
func (p *Proxy) Repoint(dsn string) {
	p.tb.Helper()
	target := endpointOf(p.tb, dsn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Reset breaks the open connections at both ends, as a firewall or a load
// balancer might. New ones work.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reset()
	p.unreset, p.reset = context.WithCancel(context.Background())
}

// Refuse says whether new connections are broken at once, as by a server that
// has begun to shut down. Open ones work.
func (p *Proxy) Refuse(refuse bool) { p.refusing.Store(refuse) }

// Silence stops all forwarding and closes nothing. Data and closes are held
// back in both directions, and new connections are accepted but get no answer.
func (p *Proxy) Silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silence(everyConnection)
}

// SilenceOpen is like [Proxy.Silence] for the connections that are open now.
// Later ones work, even if the whole proxy was silent.
func (p *Proxy) SilenceOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silence(p.accepted)
}

const everyConnection = math.MaxInt

func (p *Proxy) silence(upTo int) {
	p.lastSilent = upTo
	if p.restored == nil {
		p.restored = make(chan struct{})
	}
}

// Restore ends the silence and delivers what was held back, in order, as TCP
// would; a connection that began and ended in the silence is dropped. It also
// cancels a SilenceBefore or SilenceAfter that has not matched.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = nil
	if p.restored != nil {
		close(p.restored)
		p.restored = nil
	}
}

// SilenceBefore goes silent at the next client message that matches, so that
// the server does not get it. The channel is closed when that happens.
//
// A message is what a client wrote in one go, up to 64 KiB. A prepared
// statement's text is sent only once; its executions carry the arguments.
// matches must not call the proxy.
func (p *Proxy) SilenceBefore(matches func(message []byte) bool) <-chan struct{} {
	return p.setTrap(matches, false)
}

// SilenceAfter is like [Proxy.SilenceBefore], but the server gets the message
// and its answer is held back.
func (p *Proxy) SilenceAfter(matches func(message []byte) bool) <-chan struct{} {
	return p.setTrap(matches, true)
}

// Containing matches the messages that contain text.
func Containing(text string) func(message []byte) bool {
	return func(message []byte) bool { return bytes.Contains(message, []byte(text)) }
}

func (p *Proxy) setTrap(matches func([]byte) bool, forward bool) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{matches: matches, forward: forward, sprung: make(chan struct{})}
	return p.trap.sprung
}

// SetDelay adds d to every round trip, half each way. Messages in flight
// overlap, as on a real link.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Conns returns how many connections are open on the clients' side. One that
// its client closes during a silence stops counting at once.
func (p *Proxy) Conns() int { return int(p.conns.Load()) }

// Accepted returns how many connections clients have opened so far.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// RoundTrips returns how many bursts clients have sent. A burst is all that
// one connection sends before the server next answers it.
func (p *Proxy) RoundTrips() int { return int(p.roundTrips.Load()) }

// admit waits until the network would carry a packet, and reports false if the
// test ended first. Only a client's message is passed, to be tried on the trap.
func (p *Proxy) admit(conn int, clientMessage []byte) bool {
	for {
		restored := p.check(conn, clientMessage)
		if restored == nil {
			return true
		}
		select {
		case <-restored:
		case <-p.ended.Done():
			return false
		}
	}
}

// check returns nil if the packet may pass now, or else what to wait for.
func (p *Proxy) check(conn int, clientMessage []byte) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.restored != nil && conn <= p.lastSilent {
		return p.restored
	}
	if t := p.trap; t != nil && clientMessage != nil && t.matches(clientMessage) {
		p.trap = nil
		p.silence(everyConnection)
		close(t.sprung)
		if !t.forward {
			return p.restored
		}
	}
	return nil
}
