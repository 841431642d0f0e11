package fault

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/testserver"
)

// outerNetworkVariable tells a child which network namespace it must not be in.
const outerNetworkVariable = "LOCKKIT_TEST_OUTER_NETWORK"

// inOwnNetwork runs test in a child process that has a network namespace of its
// own, where it may drop packets.
func inOwnNetwork(t *testing.T, test func(t *testing.T)) {
	here, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		testserver.Missing(t, fmt.Errorf("this test needs network namespaces: %w", err))
	}
	if outer := os.Getenv(outerNetworkVariable); outer != "" && outer != here {
		configureNetwork(t, "ip", "link", "set", "lo", "up")
		test(t)
		return
	}
	inNamespace := func(program string, args ...string) *exec.Cmd {
		const capNetAdmin = 12
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), outerNetworkVariable+"="+here)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
			cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
			cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
			cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
			cmd.SysProcAttr.AmbientCaps = []uintptr{capNetAdmin}
		}
		return cmd
	}
	if output, err := inNamespace(networkTool(t, "nft"), "add table inet trial").CombinedOutput(); err != nil {
		testserver.Missing(t, fmt.Errorf("this test needs a network namespace with nftables: %w: %s", err, output))
	}
	networkTool(t, "ip")
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	output, err := inNamespace(self, "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$").CombinedOutput()
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case strings.Contains(string(output), "--- SKIP"):
		t.Skipf("%s", output)
	}
	t.Logf("%s", output)
}

func networkTool(t *testing.T, name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	testserver.Missing(t, fmt.Errorf("this test needs %s: apt-get install nftables iproute2", name))
	return ""
}

func configureNetwork(t *testing.T, tool string, args ...string) {
	if output, err := exec.Command(networkTool(t, tool), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v: %s", tool, args, err, output)
	}
}

func TestVanishedHostLetsGoAndASlowOneDoesNot(t *testing.T) {
	t.Parallel()
	const manyRows = 30_000 // more than the sockets' buffers hold
	inOwnNetwork(t, func(t *testing.T) {
		onEachDriver(t, func(s *site) {
			dsn, cut := s.cable(s.dsn)
			defer cut() // or the clients would wait for their own keepalives
			steady, vanishing := s.txUser(s.dsn), s.txUser(dsn)
			inTx := func(opts backend.TxOptions) func(txUser, int64) execer {
				return func(u txUser, id int64) execer {
					tx := u.begin()
					opts.Lease = shortLease
					u.lock(tx, exclusive(id), opts)
					return tx
				}
			}
			ways := []func(u txUser, id int64) execer{
				inTx(backend.TxOptions{}),
				inTx(backend.TxOptions{Disposable: true}),
				inTx(backend.TxOptions{Disposable: true, Wait: time.Second}),
				func(u txUser, id int64) execer {
					conn := s.connUser(u.db)
					conn.opts.Lease = shortLease
					conn.lock(exclusive(id))
					return conn
				},
			}
			// Each way has four holders. Those on negative keys will vanish.
			var (
				staying []int64
				unread  []*sql.Rows
			)
			for i, take := range ways {
				paused, reading := int64(2*i+1), int64(2*i+2)
				staying = append(staying, paused, reading)
				take(steady, paused)
				//nolint:rowserrcheck // checked below, when they have been read
				rows, err := take(steady, reading).(querier).QueryContext(context.Background(), `SELECT repeat('x', 1000) FROM generate_series(1, $1)`, manyRows)
				s.must(err)
				defer rows.Close()
				unread = append(unread, rows)

				take(vanishing, -paused)
				working := take(vanishing, -reading)
				async(func() error { _, err := working.ExecContext(context.Background(), `SELECT pg_sleep(60)`); return err })
			}
			s.eventually("the statements", func() bool {
				return ask[int](s, `SELECT count(*)`+otherSessions+` AND wait_event IN ('PgSleep', 'ClientWrite')`) == 2*len(ways)
			})
			ports := ask[string](s, `SELECT string_agg(client_port::text, ',')`+otherSessions+
				` AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid <> 0)`)
			// A reply that is not acknowledged is retransmitted, and TCP sends no keepalives meanwhile.
			time.Sleep(300 * time.Millisecond)
			configureNetwork(s.T, "nft", fmt.Sprintf(`table inet %[1]s { chain drops { type filter hook input priority 0;
				tcp sport { %[2]s } drop; tcp dport { %[2]s } drop; }; }`, s.driver, ports))
			defer configureNetwork(s.T, "nft", "delete table inet "+s.driver)
			began := time.Now()

			s.eventually("the vanished holders to let go", func() bool { return len(s.locks()) <= len(staying) })
			s.Logf("they let go after %v, on a lease of %v", time.Since(began), shortLease)
			s.inTime("letting go", began, shortLease+time.Second)
			time.Sleep(time.Until(began.Add(2 * shortLease)))
			s.wantHeld(staying...)
			for _, rows := range unread {
				n := 0
				for rows.Next() {
					n++
				}
				if s.must(rows.Err()); n != manyRows {
					s.Errorf("a slow reader got %d rows, want %d", n, manyRows)
				}
			}
		})
	})
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}
