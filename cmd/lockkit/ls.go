package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

// row is one line of ls. Key is text because JSON's numbers lose 64-bit integers.
type row struct {
	Key          string    `json:"key"`
	Name         string    `json:"name,omitempty"`
	Mode         string    `json:"mode"`
	Granted      bool      `json:"granted"`
	PID          int       `json:"pid"`
	Address      string    `json:"address,omitempty"`
	Application  string    `json:"application"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`
}

func ls(args []string) error {
	flags := newFlags(lsSynopsis)
	asJSON := flags.Bool("json", false, "print a JSON array")
	scheme, dsn := schemeFlag(flags), dsnFlag(flags)
	before, after, err := parse(flags, args)
	if err != nil {
		return err
	}
	targets, err := targetsOf(*scheme, append(before, after...))
	if err != nil {
		return err
	}
	db, err := openDatabase(dsn)
	if err != nil {
		return err
	}
	defer db.close()
	if len(targets) == 0 && db.listsByNameOnly {
		return usagef("MySQL and MariaDB cannot list every lock: write lockkit ls NAME")
	}
	rows, err := list(db, targets)
	switch {
	case err != nil:
		return failf(statusDatabase, "cannot list locks: %v", db.explain(err))
	case *asJSON:
		return printJSON(rows)
	}
	return printTable(rows)
}

func list(db database, targets []target) ([]row, error) {
	requests := make([]advisory.Request, len(targets))
	names := make(map[keys.Key]string, len(targets))
	for i, t := range targets {
		requests[i], names[t.key] = t.request(), t.name
	}
	entries, err := db.Inspect(context.Background(), requests...)
	rows := make([]row, len(entries))
	for i, e := range entries {
		rows[i] = row{e.Key.String(), redact(names[e.Key]), e.Mode.String(), e.Granted, e.PID, e.Address, redact(e.Application), e.WaitingSince.UTC()}
	}
	return rows, err
}

func printTable(rows []row) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tNAME\tMODE\tSTATE\tSINCE\tPID\tADDRESS\tAPPLICATION")
	for _, r := range rows {
		state, since := "held", "-"
		if !r.Granted {
			state = "waiting"
		}
		if !r.WaitingSince.IsZero() {
			since = r.WaitingSince.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n",
			r.Key, cell(r.Name), r.Mode, state, since, r.PID, cell(r.Address), cell(r.Application))
	}
	return table.Flush()
}

func cell(text string) string { return cmp.Or(printable(text), "-") }

// printJSON also escapes the control characters that JSON allows as they are.
func printJSON(rows []row) error {
	encoded, err := json.MarshalIndent(rows, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Println(out.String())
	return err
}
