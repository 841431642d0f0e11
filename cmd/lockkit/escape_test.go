//go:build unix

package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lockkit/lockkit/test/testenv"
)

// escapes has ESC, BEL, a line break, a tab, DEL, the one-character CSI and a direction override.
const escapes = "\x1b[2J\a\r\n\t\x7f\u009b\u202e"

// rewriter writes to a connection, with one text swapped for another of its length.
type rewriter struct {
	net.Conn
	from, to string
}

func (r rewriter) Write(p []byte) (int, error) {
	return r.Conn.Write(bytes.ReplaceAll(p, []byte(r.from), []byte(r.to)))
}

// rewrite returns a DSN for a server that says to where the real one says
// from. PostgreSQL itself keeps application names to printable ASCII.
func (s *scene) rewrite(from, to string) string {
	config := must(pgconn.ParseConfig(s.dsn))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s.t.Cleanup(func() { listener.Close() })
	relay := func(to io.WriteCloser, from io.Reader) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := must(net.Dial("tcp", net.JoinHostPort(config.Host, fmt.Sprint(config.Port))))
			go relay(server, client)
			go relay(rewriter{client, from, to}, server)
		}
	}()
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	return testenv.WithParam(testenv.WithParam(testenv.WithParam(s.dsn, "host", host), "port", port), "sslmode", "disable")
}

func wantHarmless(t *testing.T, output string, lines int) {
	t.Helper()
	acts := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	if !utf8.ValidString(output) || strings.ContainsFunc(output, acts) || strings.Count(output, "\n") != lines || !strings.Contains(output, "[2J") {
		t.Errorf("got %q, want %d lines with the escapes spelt out", output, lines)
	}
}

func TestApplicationNamesCannotDriveTheTerminal(t *testing.T) {
	s := newScene(t)
	const sent = escapes + "\x9b"
	placeholder := strings.Repeat("x", len(sent))
	_, release := s.holdJob(placeholder)
	s.dsn = s.rewrite(placeholder, sent)

	wantHarmless(t, s.start("ls").exits(0).stdout.String(), 2)
	wantHarmless(t, s.start("ls", "--json").exits(0).stdout.String(), 10)
	if got := s.rows()[0].Application; got != escapes+"\ufffd" {
		t.Errorf("JSON decodes to %q, want the server's text", got)
	}
	wantHarmless(t, s.script("true", "--try").exits(75).stderr.String(), 1)
	waiter := s.script("true")
	waiter.stderr.await(t, "held by")
	release()
	wantHarmless(t, waiter.exits(0).stderr.String(), 1)
}

func TestServerErrorsCannotDriveTheTerminal(t *testing.T) {
	s := newScene(t)
	wantHarmless(t, s.start("ls", "--dsn", testenv.WithParam(s.dsn, "dbname", escapes)).exits(69, "does not exist").stderr.String(), 1)
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	s := newScene(t)
	s.start("run", escapes+"é", "--", "sh", "-c", `lockkit ls "$0"`, escapes+"é").exits(0).stdout.await(t, `\x1b[2J\a\r\n\t\x7f\u009b\u202eé`)
}
