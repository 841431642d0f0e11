package suite_test

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/mysqltest"
)

func TestMySQL(t *testing.T) {
	t.Parallel()
	conformance.RunMySQL(t, func(t *testing.T) *sql.DB { return openPool(t, "mysql", mysqltest.DSN(t)) })
}
