package testdb

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
)

// database has exported fields so that it can reach a janitor.
type database struct{ ServerDSN, Name string }

func (s *Source) createDatabase(on server) (dsn string, drop func() error, err error) {
	db := database{ServerDSN: on.dsn, Name: "lockkit_test_" + strings.ToLower(rand.Text())}
	forget, where := func() error { return nil }, ""
	if on.external {
		if err := s.abandoned.Watch(db); err != nil {
			return "", nil, err
		}
		forget, where = func() error { return s.abandoned.Forget(db) }, " on the server in "+s.DSNVariable
	}
	if dsn, err = s.Admin.Create(on.dsn, db.Name); err != nil {
		return "", nil, errors.Join(fmt.Errorf("create a database%s: %w", where, err), forget())
	}
	return dsn, func() error {
		if err := s.Admin.Drop(on.dsn, db.Name); err != nil {
			return fmt.Errorf("drop database %s: %w", db.Name, err)
		}
		return forget()
	}, nil
}
