package testenv

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"
)

const (
	packetSize = 64 << 10
	// packetsInFlight bounds what one direction holds back; then the sender's socket fills.
	packetsInFlight = 1024
)

// packet is data on its way through the proxy. Nil data is the sender's close.
type packet struct {
	data []byte
	due  time.Time
}

// relay carries one connection until both directions have closed.
func (p *Proxy) relay(client net.Conn, number int, target endpoint) {
	defer p.closeAtEnd(client)()
	var midBurst, closed atomic.Bool
	requests := p.receive(client, func(data []byte) {
		if data == nil {
			closed.Store(true)
			p.conns.Add(-1)
		} else if !midBurst.Swap(true) {
			p.roundTrips.Add(1)
		}
	})
	defer drain(requests, client)

	// On a real network, one that was given up during a silence never completed its handshake.
	if heldBack := p.check(number, nil) != nil; !p.admit(number, nil) || (heldBack && closed.Load()) {
		return
	}
	server, err := new(net.Dialer).DialContext(p.ended, target.network, target.address)
	if err != nil {
		return
	}
	defer p.closeAtEnd(server)()
	answers := p.receive(server, func([]byte) { midBurst.Store(false) })

	p.goroutines.Go(func() {
		defer drain(answers, client)
		p.deliver(answers, client, func([]byte) bool { return p.admit(number, nil) })
	})
	p.deliver(requests, server, func(data []byte) bool { return p.admit(number, data) })
	server.Close()
}

// closeAtEnd closes conn when the test ends, unless the result is called first.
func (p *Proxy) closeAtEnd(conn net.Conn) (cancel func() bool) {
	return context.AfterFunc(p.ended, func() { conn.Close() })
}

// drain closes conn and discards the remaining packets, so that their reader can end.
func drain(packets <-chan packet, conn net.Conn) {
	conn.Close()
	for open := true; open; {
		_, open = <-packets
	}
}

// receive reads from conn without pause, stamping each packet with its time of arrival at the other end.
func (p *Proxy) receive(conn net.Conn, observe func(data []byte)) <-chan packet {
	packets := make(chan packet, packetsInFlight)
	send := func(data []byte) {
		observe(data)
		packets <- packet{data: data, due: time.Now().Add(time.Duration(p.delay.Load()) / 2)}
	}
	p.goroutines.Go(func() {
		defer close(packets)
		buffer := make([]byte, packetSize)
		for {
			n, err := conn.Read(buffer)
			if err != nil {
				send(nil)
				return
			}
			send(bytes.Clone(buffer[:n]))
		}
	})
	return packets
}

// deliver writes packets to conn when they are due and admitted, up to the sender's close.
func (p *Proxy) deliver(packets <-chan packet, conn net.Conn, admit func(data []byte) bool) {
	var clock preciseClock
	defer clock.close()
	for packet := range packets {
		clock.sleep(time.Until(packet.due))
		if !admit(packet.data) || packet.data == nil {
			return
		}
		// The opposite direction reports a dead peer, after that peer's last words.
		_, _ = conn.Write(packet.data)
	}
}
