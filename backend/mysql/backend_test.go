package mysqlbackend

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// noServer fails a test that connects.
type noServer struct{ t *testing.T }

func (n noServer) Driver() driver.Driver { return nil }

func (n noServer) Connect(context.Context) (driver.Conn, error) {
	n.t.Error("a connection was opened")
	return nil, errors.New("no server")
}

func unreachable(t *testing.T) *sql.DB {
	db := sql.OpenDB(noServer{t})
	t.Cleanup(func() { db.Close() })
	return db
}

func wantErr(t *testing.T, got, want error, words string) {
	t.Helper()
	if !errors.Is(got, want) || got != nil && !strings.Contains(got.Error(), words) {
		t.Errorf("got error %v, want %v with %q", got, want, words)
	}
}

func TestTraits(t *testing.T) {
	db := unreachable(t)
	db.SetMaxOpenConns(7)
	got, err := New(db, Dedicated()).Traits()
	if want := (backend.Traits{PoolSize: 7, Dedicated: true, NoTxLocks: true}); got != want || err != nil {
		t.Errorf("Traits = %+v, %v, want %+v", got, err, want)
	}
}

func TestBadArguments(t *testing.T) {
	db, ks := unreachable(t), []keys.Key{{}}
	for cause, b := range map[string]*Backend{
		"database":  New(nil),
		"option":    New(db, nil),
		"the alias": New(db, Alias(ks[0], ""), Alias(ks[0], "good")),
	} {
		_, err := b.Traits()
		wantErr(t, err, backend.ErrInvalid, cause)
		_, err = b.Connect(t.Context(), time.Second)
		wantErr(t, err, backend.ErrInvalid, cause)
		_, err = b.Inspect(t.Context(), ks)
		wantErr(t, err, backend.ErrInvalid, cause)
	}
	for _, lease := range []time.Duration{0, backend.Forever} {
		_, err := New(db).Connect(t.Context(), lease)
		wantErr(t, err, backend.ErrInvalid, "lease")
	}
}

func TestRefusalsSayWhatToUse(t *testing.T) {
	b := New(unreachable(t))
	_, err := b.LockTx(t.Context(), nil, nil, backend.TxOptions{})
	wantErr(t, err, backend.ErrUnsupported, "use DoTx")
	wantErr(t, b.GuardTx(t.Context(), nil, nil, "", time.Second), backend.ErrUnsupported, "Token")
	_, err = b.Inspect(t.Context(), nil)
	wantErr(t, err, backend.ErrUnsupported, "name the keys")
}

func TestImportsNoDriver(t *testing.T) {
	outside, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}").Output()
	if err != nil || strings.TrimSpace(string(outside)) != "" {
		t.Errorf("the package imports %q, %v", outside, err)
	}
}
