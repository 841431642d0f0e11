package mysqlbackend

import (
	"errors"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
)

func TestDialectOf(t *testing.T) {
	for version, want := range map[string]*dialect{
		"8.0.26": mysql, "8.4.2-2ubuntu1": mysql, "9.6.0-log": mysql, "10.6.0-MariaDB": mariaDB, "12.1.2-MariaDB-ubu2404": mariaDB,
	} {
		if got, err := dialectOf(version); got != want {
			t.Errorf("dialectOf(%q) = %v, %v, want %s", version, got, err, want.product)
		}
	}
	for version, why := range map[string]string{
		"5.7.44": "8.0.26", "8.0.25": "8.0.26", "10.5.9-MariaDB": "10.6.0",
		"8.0.30-Vitess": "Vitess", "8.0.11-TiDB-v7.5.0": "TiDB", "8.4.0-cluster": "NDB",
		"PostgreSQL 15.8 on x86_64": "backend/sql", "v1.1.3": "does not answer as MySQL",
	} {
		_, err := dialectOf(version)
		wantErr(t, err, backend.ErrUnsupported, why)
	}
}

func TestClustersThatGrantOnceAreAccepted(t *testing.T) {
	for _, settings := range []map[string]string{
		{},
		{"wsrep_on": "off", "wsrep_provider": "/usr/lib/libgalera_smm.so"},
		{"wsrep_on": "on", "wsrep_provider": "none"},
		{"group_replication_group_name": "aaaa", "group_replication_single_primary_mode": "on"},
	} {
		wantErr(t, clusterError(settings), nil, "")
	}
	// Where wsrep_on is only a session's setting, the provider decides.
	wantErr(t, clusterError(map[string]string{"wsrep_provider": "/usr/lib/libgalera_smm.so"}), backend.ErrUnsupported, "Galera")
}

func TestPromotion(t *testing.T) {
	var never time.Time
	now := time.Unix(1e9, 0)
	ago := func(seconds int64) time.Time { return time.Unix(now.Unix()-seconds, 0) }
	for _, c := range []struct {
		name          string
		before        *server
		found         server
		seenAsStandby bool
		want          time.Time
	}{
		{name: "told", found: server{promoted: ago(3)}, want: ago(3)},
		{name: "not told, and nothing seen before", found: server{stoppedReplicating: true}, want: never},
		{name: "a restart", before: &server{run: "old"}, want: never},
		{name: "a move to a former replica", before: &server{run: "old"}, found: server{stoppedReplicating: true}, want: now},
		{name: "a standby seen earlier", before: &server{}, seenAsStandby: true, want: now},
		{name: "a later survey", before: &server{promoted: ago(99), surveyed: ago(99)}, found: server{stoppedReplicating: true}, want: ago(99)},
		{name: "read_only turned off while off", before: &server{surveyed: ago(5)}, found: server{promoted: ago(1)}, want: never},
		{name: "told after a long absence", before: &server{surveyed: ago(99)}, found: server{promoted: ago(1)}, want: ago(1)},
	} {
		c.found.surveyed = now
		if got := promotion(c.before, &c.found, c.seenAsStandby); !got.Equal(c.want) {
			t.Errorf("%s: promoted at %v, want %v", c.name, got, c.want)
		}
	}
}

func TestTimeoutsAreRoundedUp(t *testing.T) {
	for d, want := range map[time.Duration][2]string{
		1: {"1", "0.001"}, time.Second: {"1", "1"}, 1400*time.Millisecond + 1: {"2", "1.401"}, longestWait: {"1728000", "1728000"},
	} {
		if got := [2]string{seconds(d, mysql.timeoutUnit), seconds(d, mariaDB.timeoutUnit)}; got != want {
			t.Errorf("the timeouts for %v are %v, want %v", d, got, want)
		}
	}
}

func TestCode(t *testing.T) {
	for text, want := range map[string]int{
		"Error 1213 (40001): Deadlock found": 1213, "Error 1213: Deadlock found": 1213, "ERROR 3058 (HY000): near 'Error 1317'": 3058,
		"invalid connection": 0, "ERROR: syntax error (SQLSTATE 42601)": 0,
	} {
		if got := code(errors.New(text)); got != want {
			t.Errorf("code(%q) = %d, want %d", text, got, want)
		}
	}
}
