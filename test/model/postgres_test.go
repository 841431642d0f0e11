package model

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"

	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// postgres is a server that says when a waiter has looked for a deadlock.
// Each waiter looks once, so a script that ran ahead would change the victim.
type postgres struct {
	server
	reordered atomic.Int64 // deadlocks that it avoided by changing a queue

	mu      sync.Mutex
	checked map[int]string // by pid, the lock tag of the wait that has looked
}

// startPostgres starts a server of the test's own: the settings need a superuser.
func startPostgres(t *testing.T) (dsn string) {
	return testenv.StartServer(t, fmt.Sprintf("deadlock_timeout=%d", deadlockTimeout.Milliseconds()),
		"log_lock_waits=on", "client_min_messages=log", "lc_messages=C").DSN()
}

func openPostgres(t *testing.T, driverName, dsn string) *postgres {
	p := &postgres{checked: map[int]string{}}
	connector, err := noticingConnector(driverName, dsn, p.notice)
	if err != nil {
		t.Fatal(err)
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(2 * allActors)
	t.Cleanup(func() { db.Close() })
	p.server = server{Backend: sqlbackend.New(db), db: db, terminate: p.kill, stirred: make(chan struct{}, 1)}
	return p
}

// kill returns once the signal is sent, so no later statement of pid's can succeed.
func (p *postgres) kill(pid int) error {
	_, err := p.db.Exec(fmt.Sprintf("SELECT pg_terminate_backend(%d)", pid))
	return err
}

func noticingConnector(driverName, dsn string, notice func(string)) (driver.Connector, error) {
	if driverName == "postgres" {
		connector, err := pq.NewConnector(dsn)
		if err != nil {
			return nil, err
		}
		return pq.ConnectorWithNoticeHandler(connector, func(n *pq.Error) { notice(n.Message) }), nil
	}
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { notice(n.Message) }
	return stdlib.GetConnector(*config), nil
}

var stillWaiting = regexp.MustCompile(`^process (\d+) still waiting for \w+ on advisory lock \[\d+,([\d,]+)\]`)

func (p *postgres) notice(message string) {
	if m := stillWaiting.FindStringSubmatch(message); m != nil {
		pid, _ := strconv.Atoi(m[1])
		p.mu.Lock()
		defer p.mu.Unlock()
		p.checked[pid] = m[2]
		p.stir()
	} else if strings.Contains(message, "by rearranging queue order") {
		p.reordered.Add(1)
	}
}

func (p *postgres) forget(pid int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.checked, pid)
}

func (p *postgres) hasChecked(pid int, k keys.Key) bool {
	class, id, _ := k.Pair()
	tag := fmt.Sprintf("%d,%d,2", uint32(class), uint32(id))
	if v, ok := k.Int64(); ok {
		tag = fmt.Sprintf("%d,%d,1", uint32(v>>32), uint32(v))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checked[pid] == tag
}
