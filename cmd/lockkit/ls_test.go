//go:build unix

package main

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

func (s *scene) rows(args ...string) []row {
	s.t.Helper()
	var rows []row
	if err := json.Unmarshal([]byte(s.start(append([]string{"ls", "--json"}, args...)...).exits(0).stdout.String()), &rows); err != nil {
		s.t.Fatal(err)
	}
	return rows
}

// address is where the server sees its clients.
func (s *scene) address() string {
	var address sql.NullString
	if err := s.db.QueryRow("SELECT host(inet_client_addr())").Scan(&address); err != nil {
		s.t.Fatal(err)
	}
	return address.String
}

func TestListSaysWhichProcessHolds(t *testing.T) {
	s := newScene(t)
	p := s.script("echo ready; read line")
	p.pids()
	want := fmt.Sprintf("lockkit %d@%s", p.Process.Pid, must(os.Hostname()))
	if rows := s.rows("job"); len(rows) != 1 || rows[0].Application != want[:min(len(want), 63)] {
		t.Errorf("ls lists %v, want %s", rows, want)
	}
}

func TestListsNothing(t *testing.T) {
	s := newScene(t)
	s.start("ls").exits(0).printed("KEY  NAME  MODE  STATE  SINCE  PID  ADDRESS  APPLICATION\n")
	s.start("ls", "--json").exits(0).printed("[]\n")
}

func TestListsHoldersAndWaiters(t *testing.T) {
	s := newScene(t)
	holder, release := s.holdJob("billing")
	s.hold("", "pg_advisory_lock(7, -1)")
	done := make(chan error)
	go func() {
		_, err := s.db.Exec("SELECT pg_advisory_xact_lock_shared(" + jobKey + ")")
		done <- err
	}()
	s.awaitLocks(3)

	table := regexp.MustCompile(" +").ReplaceAllString(s.start("ls", "job").exits(0).stdout.String(), " ")
	want := fmt.Sprintf(`^KEY.*\n%[1]s job exclusive held - %[2]d %[3]s billing\n%[1]s job shared waiting 2\S+Z \d+ .*\n$`, jobKey, holder, cell(s.address()))
	if !regexp.MustCompile(want).MatchString(table) {
		t.Errorf("ls printed\n%swant a match for %s", table, want)
	}
	rows := s.rows()
	if len(rows) != 3 {
		t.Fatalf("ls --json lists %v, want 3 rows", rows)
	}
	if want := (row{Key: jobKey, Mode: "exclusive", Granted: true, PID: holder, Address: s.address(), Application: "billing"}); rows[0] != want {
		t.Errorf("holder = %+v, want %+v", rows[0], want)
	}
	if rows[1].Granted || time.Since(rows[1].WaitingSince).Abs() > time.Hour || rows[2].Key != "7,-1" {
		t.Errorf("the other rows = %+v, want a recent waiter and the pair", rows[1:])
	}
	release()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestJSONFields(t *testing.T) {
	s := newScene(t)
	pid, _ := s.holdJob("billing")
	var got []map[string]any
	if err := json.Unmarshal([]byte(s.start("ls", "job", "--json").exits(0).stdout.String()), &got); err != nil {
		t.Fatal(err)
	}
	want := []map[string]any{{"key": jobKey, "name": "job", "mode": "exclusive", "granted": true, "pid": float64(pid), "application": "billing"}}
	if address := s.address(); address != "" {
		want[0]["address"] = address
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRawKeysAreTheServers(t *testing.T) {
	s := newScene(t)
	for _, key := range []string{"42", "0", "-5", "7,-1", "-7,-1", "-9223372036854775808"} {
		call := "pg_advisory_lock('" + key + "'::int8)"
		if strings.Contains(key, ",") {
			call = "pg_advisory_lock(" + key + ")"
		}
		s.hold("other", call)
		s.start("run", "--try", "--keys", "raw", key, "--", "true").exits(75, "lock "+key+" is busy")
		if rows := s.rows(key, "--keys=raw"); len(rows) != 1 || rows[0].Key != key || rows[0].Name != "" {
			t.Errorf("ls %s lists %v", key, rows)
		}
	}
	s.start("run", "--try", "42", "--", "true").exits(0) // a name
	s.start("run", "--try", "-5", "--", "true").exits(0)
}

func TestSchemeSharesALockWithHandWrittenSQL(t *testing.T) {
	s := newScene(t)
	s.hold("other", "pg_advisory_lock(hashtext('job'))")
	s.script("true", "--try", "--keys", "hashtext").exits(75, `lock "job"`)
	if rows := s.rows("--keys", "hashtext", "job", "idle"); len(rows) != 1 || rows[0].Name != "job" {
		t.Errorf("ls lists %v, want the one named job", rows)
	}
}
