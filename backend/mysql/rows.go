package mysqlbackend

import (
	"context"
	"database/sql"
	"strings"
)

// readPairs reads names and values, both in lower case.
func readPairs(ctx context.Context, conn *sql.Conn, statement string) (map[string]string, error) {
	pairs := make(map[string]string)
	return pairs, eachRow(ctx, conn, statement, func(rows *sql.Rows) error {
		var name, value sql.NullString
		err := rows.Scan(&name, &value)
		pairs[strings.ToLower(name.String)] = strings.ToLower(value.String)
		return err
	})
}

func eachRow(ctx context.Context, conn *sql.Conn, statement string, scan func(*sql.Rows) error) error {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	_ = rows.Close() // Err reports it
	if err != nil {
		return err
	}
	return rows.Err()
}

// selectInts runs a statement that gives one row of numbers.
func selectInts(ctx context.Context, conn *sql.Conn, statement string, into []sql.NullInt64) error {
	return scanInts(conn.QueryRowContext(ctx, statement), into)
}

func scanInts(row interface{ Scan(...any) error }, into []sql.NullInt64) error {
	targets := make([]any, len(into))
	for i := range into {
		targets[i] = &into[i]
	}
	return row.Scan(targets...)
}
