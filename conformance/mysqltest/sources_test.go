package mysqltest_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/test/testenv"
)

// runUser runs a test that calls DSN in a process with the given variables,
// and checks its output. It returns once that process's janitors are done.
func runUser(t *testing.T, variables []string, wants ...string) (output string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^TestDatabaseIsDropped")
	cmd.Env = slices.Concat(os.Environ(), []string{"CI=", "LOCKKIT_TEST_MYSQL_DSN=", "LOCKKIT_TEST_MYSQL_IMAGE="}, variables)
	printed, _ := cmd.CombinedOutput() // the verdict is among the wants
	for _, want := range wants {
		if !strings.Contains(string(printed), want) {
			t.Errorf("no %q in:\n%s", want, printed)
		}
	}
	return string(printed)
}

const passed, failed = "\n--- PASS", "\n--- FAIL"

func startServer(t *testing.T) (dsn, address string) {
	dsn = testenv.StartMySQL(t).DSN()
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		t.Fatal(err)
	}
	return dsn, config.Addr
}

func TestExternalServer(t *testing.T) {
	t.Parallel()
	const secret, variable, malformed = "s3cret", "LOCKKIT_TEST_MYSQL_DSN", "not of the form"
	dsn, address := startServer(t)
	root := testenv.Open(t, "mysql", dsn)
	execute(t, root, "CREATE USER plain IDENTIFIED BY 'p@s/s:'", "GRANT ALL ON `lockkit\\_test\\_%`.* TO plain")

	runUser(t, []string{variable + "=plain:p@s/s:@tcp(" + address + ")/"}, passed)
	if left := text(t, root, "SELECT count(*) FROM information_schema.schemata WHERE schema_name LIKE 'lockkit_test%'"); left != "0" {
		t.Errorf("%s databases were left", left)
	}

	for bad, cause := range map[string]string{
		"plain:" + secret + "@tcp(" + address + ")/":         "Access denied",
		"plain:" + secret + "@tcp(" + address + ")":          malformed,
		"mysql://plain:" + secret + "@" + address + "/":      malformed,
		"mysql://plain:" + secret + "@tcp(" + address + ")/": malformed,
	} {
		if output := runUser(t, []string{variable + "=" + bad}, failed, variable, cause); strings.Contains(output, secret) {
			t.Errorf("the password is in:\n%s", output)
		}
	}
}

func TestFolderWithoutAServerFails(t *testing.T) {
	t.Parallel()
	variable := "LOCKKIT_TEST_MYSQL_BIN=" + t.TempDir()
	runUser(t, []string{variable}, failed, variable, "has no program mariadbd or mysqld")
}

// The daemon is a mock whose one container is a server from installed programs.
func TestNamedImageIsRunAndRemoved(t *testing.T) {
	t.Parallel()
	dsn, address := startServer(t)
	root := testenv.Open(t, "mysql", dsn)
	_, port, _ := net.SplitHostPort(address)
	var removed atomic.Bool
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodDelete:
			removed.Store(true)
		case strings.HasSuffix(r.URL.Path, "/containers/create"):
			var container struct {
				Image string
				Env   []string
			}
			if err := json.NewDecoder(r.Body).Decode(&container); err != nil || container.Image != "mine:1" || len(container.Env) != 1 {
				t.Errorf("asked to create %+v: %v", container, err)
				return
			}
			password := strings.TrimPrefix(container.Env[0], "MYSQL_ROOT_PASSWORD=")
			if _, err := root.Exec("ALTER USER root IDENTIFIED BY '" + password + "'"); err != nil {
				t.Error(err)
			}
		}
		fmt.Fprintf(w, `{"ApiVersion": "1.43", "Id": "one", "State": {"Running": true},
			"NetworkSettings": {"Ports": {"3306/tcp": [{"HostIp": "127.0.0.1", "HostPort": %q}]}}}`, port)
	}))
	t.Cleanup(daemon.Close)

	runUser(t, []string{"DOCKER_HOST=" + daemon.URL, "LOCKKIT_TEST_MYSQL_IMAGE=mine:1"}, passed)
	if !removed.Load() {
		t.Error("the container was not removed")
	}
}
