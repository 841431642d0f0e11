package mysqlbackend

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

func unsupported(reason string) error { return fmt.Errorf("%w: %s", backend.ErrUnsupported, reason) }

var (
	errLockTx  = unsupported("on MySQL and MariaDB a lock cannot end with its transaction: use DoTx, or LockConn before BEGIN")
	errGuardTx = unsupported("Guard needs transaction locks, which MySQL and MariaDB lack: " +
		"write in DoTx or DoConn, or store Token in the rows and compare it")
	errListAll = unsupported("MySQL and MariaDB cannot list every lock: name the keys to inspect")

	errPostgres = unsupported("the server is PostgreSQL: use package sqlbackend (backend/sql)")
	errNotMySQL = unsupported("it does not answer as MySQL or MariaDB does")
	errReadOnly = unsupported("the server is read-only, as a replica is, " +
		"and its locks would exclude nobody on the primary: connect to the primary")
	errReplica   = unsupported("the server is a replica, whose locks exclude nobody on its primary: connect to the primary")
	errCharset   = unsupported("character_set_connection and character_set_results must not be ucs2, utf16 or utf32")
	errLookOrder = unsupported("the server evaluates IS_USED_LOCK out of order, so a writer could miss a reader")
	errNoLease   = unsupported("a proxy ignores SET wait_timeout or moves the session, " +
		"so locks would not be safe: connect to the server directly")

	errInUse = errors.New("every free connection in the pool has a lock or a transaction that other code left there")

	// Why a session that still answers is lost.
	errInDoubt = errors.New("the server did not hold a lock that this session took")
	errMoved   = errors.New("a proxy has moved it to another connection")
	errDemoted = errors.New("the server is no longer a writable primary")
)

func errCluster(kind string) error {
	return unsupported("the server is " + kind + ", where two clients can be granted one lock: keep locks on a single primary")
}

// The server's error numbers that change what happens next.
const (
	codeDatabaseDenied   = 1044
	codeLoginDenied      = 1045
	codeUnknownDatabase  = 1049
	codeUnknownThread    = 1094
	codeDeadlock         = 1213
	codeNoPrivilege      = 1227
	codeInterrupted      = 1317
	codeOutOfRange       = 1690
	codeMariaDBKilled    = 1927
	codeMariaDBTimeLimit = 1969
	codeMySQLTimeLimit   = 3024
	codeMySQLDeadlock    = 3058
	codeSeveralChannels  = 3079
	codeMySQLIdleTimeout = 4031
)

// Drivers' errors have no method for the number, but begin with it.
var codePattern = regexp.MustCompile(`(?i)\berror (\d{4})\b`)

// code returns the number of an error that the server sent, or 0.
func code(err error) int {
	if err == nil {
		return 0
	}
	match := codePattern.FindStringSubmatch(err.Error())
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1]) // four digits
	return n
}

// cutShort reports whether KILL QUERY or a time limit ended the statement.
func cutShort(err error) bool {
	n := code(err)
	return n == codeInterrupted || n == codeMariaDBTimeLimit || n == codeMySQLTimeLimit
}

// stale reports whether err is the fault of one connection, which has ended.
func stale(err error) bool {
	n := code(err)
	// go-sql-driver/mysql hides the network's error behind this text.
	return sqlpool.Interrupted(err) || err.Error() == "invalid connection" || n == codeMariaDBKilled || n == codeMySQLIdleTimeout
}

// standby reports whether the server was refused for not being the primary.
func standby(err error) bool { return errors.Is(err, errReadOnly) || errors.Is(err, errReplica) }

// explain adds the library's own error to that of a failed statement.
func explain(err error) error {
	if n := code(err); n == codeDeadlock || n == codeMySQLDeadlock {
		return fmt.Errorf("%w: %w", backend.ErrDeadlock, err)
	}
	return err
}

// explainLogin marks the refusals that no retry cures.
func explainLogin(err error) error {
	switch code(err) {
	case codeDatabaseDenied, codeLoginDenied, codeUnknownDatabase:
		return fmt.Errorf("%w: %w", backend.ErrUnsupported, err)
	}
	return fmt.Errorf("connecting to the database: %w", err)
}

func sessionLost(err error) error {
	return fmt.Errorf("%w: the database session ended: %w", backend.ErrLost, err)
}

func lost(err error) bool { return errors.Is(err, backend.ErrLost) }
