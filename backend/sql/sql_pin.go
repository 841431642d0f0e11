package sqlbackend

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// The statements that begin, renew and end a pin. The server plans them on
// every call, so each function call in them counts. Values go through
// set_config, because pg_stat_statements counts each text of a SET apart.

// liftSQL follows the start of each of a pin's transactions, and frees it from
// the application's limits. transaction_timeout came with version 17.
var liftSQL = qualify(`SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL plan_cache_mode = force_generic_plan;
SELECT CASE WHEN @current_setting('transaction_timeout', true) IS NOT NULL THEN @set_config('transaction_timeout', '0', true) END`)

var chainSQL = `COMMIT AND CHAIN; ` + liftSQL

// pinFormat opens the transaction, and sets the lease and the name.
//
// Those two are set for the session and committed at once: an error would undo
// a local setting, and the lease with it. The old values wait in two settings
// of our own. If they are there already, a pooler has passed on the session of
// a client that died, and its locks are freed.
var pinFormat = tag + qualify(`BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT CASE WHEN @textne(@current_setting('lockkit.saved_timeout', true), '') THEN @pg_advisory_unlock_all() IS NULL
	ELSE @textcat(@set_config('lockkit.saved_timeout', @current_setting('idle_in_transaction_session_timeout'), false),
		@set_config('lockkit.saved_name', @current_setting('application_name'), false)) IS NULL END,
	@set_config('idle_in_transaction_session_timeout', '%d', false), @set_config('application_name', %s, false);
`) + chainSQL + `;
%s`

// pinSQL yields the rows of check. name is the result of nameSQL.
func pinSQL(lease time.Duration, name, check string) string {
	return fmt.Sprintf(pinFormat, timeoutMillis(lease), name, check)
}

// unpinSQL resets each setting, and sets it only if the application had too:
// a setting that is merely set to its default would stop following the
// server's configuration.
var unpinSQL = qualify(`RESET idle_in_transaction_session_timeout; RESET application_name;
SELECT CASE WHEN @textne(@current_setting('idle_in_transaction_session_timeout'), @current_setting('lockkit.saved_timeout'))
		THEN @set_config('idle_in_transaction_session_timeout', @current_setting('lockkit.saved_timeout'), false) END,
	CASE WHEN @textne(@current_setting('application_name'), @current_setting('lockkit.saved_name'))
		THEN @set_config('application_name', @current_setting('lockkit.saved_name'), false) END;
RESET lockkit.saved_timeout; RESET lockkit.saved_name; COMMIT`)

const releaseAllSQL = `SELECT ` + catalog + `pg_advisory_unlock_all(); `

const (
	maxNameBytes = 63
	// minApplicationBytes of the application's name are kept, however long the identity.
	minApplicationBytes = 31
)

var nameFormat = qualify(`@left(@textcat(CASE WHEN @texteq(@current_setting('lockkit.saved_name'), '') THEN 'lockkit'
	ELSE @left(@current_setting('lockkit.saved_name'), %d) END, %s), %d)`)

// nameSQL is the application's name followed by identity. It does the cutting
// and replacing that the server would otherwise do, with a notice.
func nameSQL(identity string) string {
	if identity != "" {
		identity = " " + printable(identity)
		identity = identity[:min(len(identity), maxNameBytes)]
	}
	return fmt.Sprintf(nameFormat, max(minApplicationBytes, maxNameBytes-len(identity)), textSQL(identity), maxNameBytes)
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, s)
}

var (
	// sessionLocksSQL has a row for each advisory lock of this session. The server
	// has no cheaper way to tell than to copy its whole lock table.
	sessionLocksSQL = qualify(`@pg_lock_status() WHERE @int4eq(pid, @pg_backend_pid()) AND @texteq(locktype, 'advisory')`)
	holdsLocksSQL   = `EXISTS (SELECT FROM ` + sessionLocksSQL + `)`

	// fingerprintSQL is the same for sessions whose facts are the same.
	fingerprintSQL = qualify(`@concat(` + serverSQL + `, @pg_is_in_recovery(), @current_setting('deadlock_timeout'))`)
)

// matchesSQL is true where fingerprintSQL gives fingerprint.
func matchesSQL(fingerprint string) string {
	return catalog + `texteq(` + fingerprintSQL + `, ` + textSQL(fingerprint) + `)`
}

// The server's health travels as a row count: one, one more if it is
// read-only, and two for each standby.
var (
	healthFormat = qualify(`SELECT @generate_series(1, %s @+ @texteq(@current_setting('default_transaction_read_only'), 'on')::int)`)

	healthSQL = fmt.Sprintf(healthFormat, qualify(`(SELECT @count(*) @* 2 @+ 1 FROM @pg_stat_get_wal_senders())`))
	// blindHealthSQL serves a role that may not list standbys.
	blindHealthSQL = fmt.Sprintf(healthFormat, "1")
)

func decodeHealth(rows int64) sqlpool.Health {
	return sqlpool.Health{Standbys: int(rows-1) / 2, ReadOnly: rows%2 == 0}
}

// proofSQL takes and frees a lock of each kind, and yields a row if the server
// showed them in between. bits and the number after it must be keys that nobody uses.
func proofSQL(bits int64) string {
	var tries, releases []string
	for _, mode := range []backend.Mode{backend.Exclusive, backend.Shared} {
		for _, k := range []keys.Key{decodeKey(bits+int64(mode), false), decodeKey(bits+int64(mode), true)} {
			tries = append(tries, literalCall(fnTry, backend.Lock{Key: k, Mode: mode}))
			releases = append(releases, literalCall(fnRelease, backend.Lock{Key: k, Mode: mode}))
		}
	}
	return fmt.Sprintf(proofFormat, onPrimarySQL(strings.Join(tries, " AND ")), len(tries), strings.Join(releases, " AND "))
}

var proofFormat = tag + qualify(`SELECT WHERE CASE WHEN %s
	THEN CASE WHEN (SELECT @count(*) FROM `+sessionLocksSQL+`) @= %d THEN %s END END`)
