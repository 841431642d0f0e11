//go:build unix

package pgtest_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"

	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/test/testenv"
)

func assertTestSettings(t *testing.T, dsn string) {
	t.Helper()
	const query = `SELECT concat_ws(' ', current_setting('fsync'), current_setting('max_connections'),
		current_setting('max_locks_per_transaction'), current_setting('server_encoding'))`
	for _, driver := range testenv.Drivers {
		if got, want := text(t, testenv.Open(t, driver, dsn), query), "off 400 64 UTF8"; got != want {
			t.Errorf("settings through %s = %s, want %s", driver, got, want)
		}
	}
	if testenv.Open(t, "postgres", testenv.WithParam(dsn, "password", "wrong")).Ping() == nil {
		t.Error("the server accepts a wrong password")
	}
}

func parse(t *testing.T, dsn string) *pgconn.Config {
	t.Helper()
	config, err := pgconn.ParseConfig(dsn)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestInstalledProgramsLeaveNothing(t *testing.T) {
	t.Parallel()
	testenv.StartServer(t).Crash() // skips if there are none
	eachEnding(t, func(t *testing.T, end func(*testenv.Child)) {
		// Under root this TMPDIR is closed to the user who runs the server.
		user, dsn := startUser(t, "TMPDIR="+t.TempDir(), "PGDATA=/nonexistent")
		assertTestSettings(t, dsn)
		server := testenv.Open(t, "postgres", testenv.WithParam(dsn, "dbname", "postgres"))
		folder := filepath.Dir(text(t, server, "SHOW data_directory"))

		end(user)
		testenv.Eventually(t, "the folder to go", func() bool {
			_, err := os.Stat(folder)
			return errors.Is(err, fs.ErrNotExist)
		})
		if server.Ping() == nil {
			t.Error("the server is still running")
		}
	})
}

func TestExternalServerKeepsNoDatabase(t *testing.T) {
	t.Parallel()
	url := testenv.StartServer(t).DSN()
	server := testenv.Open(t, "postgres", url)
	if _, err := server.Exec(`CREATE ROLE plain LOGIN CREATEDB PASSWORD 'it''s @ p/w'`); err != nil {
		t.Fatal(err)
	}
	for form, external := range map[string]string{
		"URL":   url,
		"pairs": fmt.Sprintf(`host=127.0.0.1 port=%d user=plain password='it\'s @ p/w' database=postgres sslmode=disable`, parse(t, url).Port),
	} {
		t.Run(form, func(t *testing.T) {
			eachEnding(t, func(t *testing.T, end func(*testenv.Child)) {
				user, dsn := startUser(t, "LOCKKIT_TEST_DSN="+external)
				name := parse(t, dsn).Database
				if name == "postgres" || !databaseExists(t, server, name) {
					t.Fatalf("%s is not a new database on the given server", name)
				}
				end(user)
				testenv.Eventually(t, "the database to go", func() bool { return !databaseExists(t, server, name) })
			})
		})
	}
}

func TestExternalDSNNeedsNoSSLMode(t *testing.T) {
	t.Parallel()
	config := parse(t, testenv.StartServer(t).DSN()) // it has no TLS
	url := fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres", config.Password, config.Port)
	pairs := fmt.Sprintf("host=127.0.0.1 port=%d user=postgres password=%s", config.Port, config.Password)
	for _, external := range []string{url, pairs, url + "?sslmode=prefer", pairs + " sslmode=allow"} {
		_, dsn := startUser(t, "LOCKKIT_TEST_DSN="+external)
		for _, driver := range testenv.Drivers {
			if err := testenv.Open(t, driver, dsn).Ping(); err != nil {
				t.Errorf("%s, given %s: %v", driver, external, err)
			}
		}
	}
	for _, variables := range [][]string{{"LOCKKIT_TEST_DSN=" + url + "?sslmode=require"}, {"LOCKKIT_TEST_DSN=" + url, "PGSSLMODE=require"}} {
		assertContains(t, runUser(t, variables...), "--- FAIL", "SSL is not enabled")
	}
}

func TestFolderThatDoesNotWorkFails(t *testing.T) {
	t.Parallel()
	empty, broken := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "postgres"), nil, 0o700); err != nil {
		t.Fatal(err)
	}
	for folder, cause := range map[string]string{empty: "has no program postgres", broken: "initdb"} {
		assertContains(t, runUser(t, "LOCKKIT_TEST_BIN="+folder), "--- FAIL", "LOCKKIT_TEST_BIN="+folder, cause)
	}
}

func TestBadExternalDSNFailsWithoutShowingThePassword(t *testing.T) {
	t.Parallel()
	const secret, malformed = "s3cret", "neither a valid URL"
	url := testenv.StartServer(t).DSN()
	port := parse(t, url).Port
	pairs := fmt.Sprintf("host=127.0.0.1 port=%d sslmode=disable ", port)
	for dsn, cause := range map[string]string{
		testenv.WithParam(url, "password", secret):                      "password authentication failed",
		pairs + "user=" + secret + " password=" + secret:                "password authentication failed",
		pairs + "password=two " + secret:                                malformed,
		fmt.Sprintf("postgres://me:%s%%zz@127.0.0.1:%d/", secret, port): malformed,
		fmt.Sprintf("postgres://127.0.0.1:%d/%s@host/db", port, secret): malformed,
		pairs + "jdbc:postgresql://me:" + secret + "@host/db?ssl=false": malformed,
	} {
		output := runUser(t, "LOCKKIT_TEST_DSN="+dsn)
		assertContains(t, output, "--- FAIL", "LOCKKIT_TEST_DSN", cause)
		if strings.Contains(output, secret) {
			t.Errorf("the password is in:\n%s", output)
		}
	}
}

func TestContainerLeavesNothing(t *testing.T) {
	t.Parallel()
	pool, err := dockertest.NewPool("")
	if err == nil {
		err = pool.Client.Ping()
	}
	if err != nil {
		t.Skipf("this test needs a Docker daemon: %v", err)
	}
	if _, err := pool.Client.InspectImage(localImage); err != nil {
		testserver.Missing(t, fmt.Errorf("this test needs the image that .ci/image/build makes: %w", err))
	}
	for _, c := range []struct{ name, variable, ending string }{
		{"asked for", "LOCKKIT_TEST_IMAGE=" + localImage, "group kill"},
		{"last resort", noPrograms, "pass"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			user, dsn := startUser(t, c.variable)
			assertTestSettings(t, dsn)
			container := publishing(t, pool.Client, int64(parse(t, dsn).Port))
			if len(container.Ports) != 1 || container.Ports[0].IP != "127.0.0.1" {
				t.Errorf("published ports = %v, want one on 127.0.0.1", container.Ports)
			}

			if err := endings[c.ending](user); err != nil {
				t.Fatal(err)
			}
			testenv.Eventually(t, "the container and its volume to go", func() bool {
				_, err := pool.Client.InspectContainer(container.ID)
				_, gone := errors.AsType[*docker.NoSuchContainer](err)
				_, err = pool.Client.InspectVolume(container.Mounts[0].Name)
				return gone && errors.Is(err, docker.ErrNoSuchVolume)
			})
		})
	}
}

func publishing(t *testing.T, client *docker.Client, port int64) docker.APIContainers {
	t.Helper()
	containers, err := client.ListContainers(docker.ListContainersOptions{Filters: map[string][]string{"ancestor": {localImage}}})
	if err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(containers, func(c docker.APIContainers) bool {
		return slices.ContainsFunc(c.Ports, func(p docker.APIPort) bool { return p.PublicPort == port })
	})
	if i < 0 {
		t.Fatalf("no container publishes port %d", port)
	}
	return containers[i]
}

func TestNoServer(t *testing.T) {
	t.Parallel()
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/_ping") && r.Method != http.MethodDelete {
			http.Error(w, "this daemon has no images and pulls none", http.StatusInternalServerError)
		}
	}))
	t.Cleanup(daemon.Close)
	noImage := "DOCKER_HOST=" + daemon.URL
	noDaemon := "DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "absent")

	for name, c := range map[string]struct{ variables, want []string }{
		"no Docker skips":     {[]string{noPrograms, noDaemon}, []string{"--- SKIP", "apt-get install postgresql", "LOCKKIT_TEST_DSN"}},
		"no image skips":      {[]string{noPrograms, noImage}, []string{"--- SKIP", "pulls none"}},
		"CI fails":            {[]string{noPrograms, noDaemon, "CI=1"}, []string{"--- FAIL", "apt-get install postgresql", "CI is set"}},
		"a named image fails": {[]string{noImage, "LOCKKIT_TEST_IMAGE=mine:1"}, []string{"--- FAIL", "mine:1", "pulls none"}},
	} {
		t.Run(name, func(t *testing.T) { assertContains(t, runUser(t, c.variables...), c.want...) })
	}
}
