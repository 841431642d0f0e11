package keyqueue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// TestScripts plays testdata/*.txt. A blank line starts a new Queue. Each line is
//
//	event => what the key wants, and the changes of state that came of it
//
// where the events are those of player.do. A claim's name starts with w for a
// writer and r for a reader.
func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scripts")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		p := newPlayer()
		for i, line := range strings.Split(string(text), "\n") {
			event, want, isStep := strings.Cut(line, "=>")
			switch {
			case line == "":
				p = newPlayer()
			case line[0] == '#':
			case !isStep:
				t.Fatalf("%s:%d: no =>", file, i+1)
			default:
				if got := p.step(strings.Fields(event)); got != strings.TrimSpace(want) {
					t.Errorf("%s:%d: %s=> %s, want%s", file, i+1, event, got, want)
				}
			}
		}
	}
}

var errScripted = errors.New("failure")

type player struct {
	Queue
	now       time.Duration
	untrusted bool
	names     []string
	claims    map[string]*Claim
	changes   []string
}

func newPlayer() *player { return &player{now: time.Hour, claims: map[string]*Claim{}} }

func (p *player) Changed(c *Claim, _ State) {
	change := [...]string{Blocked: "blocked", Granted: "granted", Refused: "refused", Lost: "lost"}[c.state]
	if c.state == Refused && c.err == backend.ErrBusy {
		change = "busy"
	}
	if change != "" {
		p.changes = append(p.changes, p.names[c.Index]+" "+change)
	}
}

func (p *player) step(event []string) string {
	p.changes = nil
	p.do(event[0], event[1:])
	want, _ := p.Next(p.now, !p.untrusted)
	wanted := [...]string{"nothing", "try", "look", "wait", "listen", "interrupt", "release", "unused"}[want]
	slices.Sort(p.changes)
	return strings.Join(append([]string{wanted}, p.changes...), ", ")
}

func (p *player) do(verb string, args []string) {
	after := func() time.Duration {
		d, err := time.ParseDuration(args[0])
		if err != nil {
			panic(err)
		}
		return p.now + d
	}
	switch verb {
	case "try", "hurry", "wait", "standby", "join":
		c := &Claim{Owner: p, Index: len(p.names), Joins: verb == "join"}
		c.Patience = map[string]Patience{"hurry": Hurried, "wait": Patient, "join": Patient, "standby": Standby}[verb]
		if args[0][0] == 'r' {
			c.Mode = backend.Shared
		}
		p.names, p.claims[args[0]] = append(p.names, args[0]), c
		p.Add(c, p.now)
	case "drop":
		p.Drop(p.claims[args[0]])
	case "after":
		p.now = after()
	case "untrusted":
		p.untrusted = true
	case "trying":
		p.Trying()
	case "waiting":
		p.Waiting()
	case "looking":
		p.Looking()
	case "freeing":
		if p.Freeing(p.now) {
			p.Trying()
			p.changes = append(p.changes, "retried")
		}
	case "freed":
		p.Freed(p.now)
	case "yield":
		p.Yield(p.now)
	case "won":
		p.Won(p.now)
	case "won-from-the-dead":
		p.Mourn(after())
		p.Won(p.now)
	case "denied":
		p.Denied(p.now)
	case "failed":
		p.Failed(errScripted)
	case "saw":
		p.Looked(entries(args), false, p.now)
	case "ended":
		p.SessionEnded(errScripted, p.now+time.Second, 1)
	case "barred":
		p.Bar(after(), errScripted)
	case "unreachable":
		p.Unreachable(errScripted, p.now, true)
	default:
		panic(fmt.Sprintf("no event %q", verb))
	}
}

// entries reads W7 as session 7 holding exclusively, and r7 as its waiting to share.
func entries(words []string) (all []backend.Entry) {
	for _, word := range words {
		e := backend.Entry{Granted: word[0] < 'a'}
		if e.PID, _ = strconv.Atoi(word[1:]); word[0]|0x20 == 'r' {
			e.Mode = backend.Shared
		}
		all = append(all, e)
	}
	return all
}
