package testserver

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestWithParamReplacesOrAdds(t *testing.T) {
	const awkward = `it's a \ & +=/?#`
	for _, dsn := range []string{
		"postgres://u:p@h:1/old?sslmode=disable",
		"postgresql:///?host=h&port=1&dbname=old&user=u&password=p&application_name=old",
		"postgres://h?database=old",
		"host=h port=1 dbname=old user=u",
		"host=h database=old",
		"host=h password=",
	} {
		changed := dsn
		want := []string{"127.0.0.1", awkward, awkward, awkward, awkward}
		for i, key := range []string{"host", "user", "password", "dbname", "application_name"} {
			changed = WithParam(changed, key, want[i])
		}
		changed = WithParam(changed, "port", "2")

		b, err := pgconn.ParseConfig(changed)
		if err != nil {
			t.Fatal(err)
		}
		if got := []string{b.Host, b.User, b.Password, b.Database, b.RuntimeParams["application_name"]}; b.Port != 2 || !slices.Equal(got, want) {
			t.Errorf("pgx reads %s as %q, port %d", changed, got, b.Port)
		}
	}
}

func TestNewestInstallationComesFirst(t *testing.T) {
	got := []string{"/pg/9.6/bin", "/pg/bin", "/pg/17/bin", "/pg/15/bin"}
	slices.SortFunc(got, newestFirst)
	if want := []string{"/pg/17/bin", "/pg/15/bin", "/pg/9.6/bin", "/pg/bin"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFailedStartsNameTheirCause(t *testing.T) {
	first, err := Postgres.Init()
	if errors.Is(err, ErrNotInstalled) {
		Missing(t, err)
	}
	if err != nil {
		t.Fatal(err)
	}
	second, err := first.Copy()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(first.Remove(), second.Remove()); err != nil {
			t.Error(err)
		}
	})

	if err := first.Start("no_such_setting=1"); err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("a bad setting gave %v", err)
	}
	if err := first.Start(); err != nil {
		t.Fatal(err)
	}
	if err := second.startOn(first.port, nil); !errors.Is(err, errPortTaken) {
		t.Errorf("a taken port gave %v", err)
	}
}
