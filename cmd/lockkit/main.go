// Command lockkit runs a command under a lock in PostgreSQL or MySQL, lists the
// locks of a database, and prints the key of a name. Its manual is docs/command.md.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

const (
	runSynopsis = "lockkit run [--shared] [--try | --wait 30s] [FLAGS] NAME -- COMMAND..."
	lsSynopsis  = "lockkit ls [--json] [--keys SCHEME] [NAME...]"
	keySynopsis = "lockkit key [--keys SCHEME] NAME"

	overview = "lockkit takes and shows advisory locks in PostgreSQL, MySQL and MariaDB.\n\n" +
		"  " + runSynopsis + "\n      run a command while holding a lock\n" +
		"  " + lsSynopsis + "\n      list holders and waiters\n" +
		"  " + keySynopsis + "\n      print the key of a name\n\n" +
		"The database comes from --dsn, DATABASE_URL or the PG* variables.\n" +
		"Add --help to a subcommand for its flags.\n"
)

func main() {
	playGuard()
	err := dispatch(os.Args[1:])
	var end ending
	switch {
	case err == nil || errors.Is(err, pflag.ErrHelp):
	case errors.As(err, &end):
		end.exit()
	default:
		warn("%v", err)
		os.Exit(statusOf(err))
	}
}

func dispatch(args []string) error {
	if len(args) == 0 {
		return usagef("missing subcommand: run, ls or key (see lockkit --help)")
	}
	switch args[0] {
	case "run":
		return run(args[1:])
	case "ls":
		return ls(args[1:])
	case "key":
		return printKey(args[1:])
	case "help", "--help", "-h":
		_, err := fmt.Print(overview)
		return err
	}
	return usagef("unknown subcommand %s: the first argument is run, ls or key", quoteWord(args[0]))
}
