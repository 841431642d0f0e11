package testenv_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// quiet is how long a test watches for something that must not happen.
const quiet = 100 * time.Millisecond

func startProxy(tb testing.TB, driver string) (proxy *testenv.Proxy, proxied, direct *sql.DB) {
	tb.Helper()
	dsn := pgtest.DSN(tb)
	proxy = testenv.StartProxy(tb, dsn)
	proxied = testenv.Open(tb, driver, proxy.DSN())
	if err := proxied.Ping(); err != nil {
		tb.Fatal(err)
	}
	return proxy, proxied, testenv.Open(tb, driver, dsn)
}

func inBackground(db *sql.DB, statement string) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := db.ExecContext(context.Background(), statement)
		result <- err
	}()
	return result
}

func assertStuckUntilRestored(t *testing.T, proxy *testenv.Proxy, result <-chan error, meanwhile func()) {
	t.Helper()
	assertStuckUntil(t, func() { meanwhile(); proxy.Restore() }, result)
}

func assertStuckUntil(t *testing.T, release func(), result <-chan error) {
	t.Helper()
	select {
	case err := <-result:
		t.Fatalf("a call returned too early: %v", err)
	case <-time.After(quiet):
	}
	release()
	if err := <-result; err != nil {
		t.Fatalf("once released: %v", err)
	}
}

func TestProxySilencesAroundAMessage(t *testing.T) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		proxy, proxied, direct := startProxy(t, driver)
		held := func() int { return len(testenv.AdvisoryLocks(t, direct)) }

		sprung := proxy.SilenceBefore(testenv.Containing("lock(1)"))
		execute(t, proxied, "SELECT 'no match'")
		result := inBackground(proxied, "SELECT pg_advisory_lock(1)")
		<-sprung
		assertStuckUntilRestored(t, proxy, result, func() {
			if held() != 0 {
				t.Error("SilenceBefore let the message through")
			}
		})

		sprung = proxy.SilenceAfter(testenv.Containing("lock(2)"))
		result = inBackground(proxied, "SELECT pg_advisory_lock(2)")
		<-sprung
		assertStuckUntilRestored(t, proxy, result, func() {
			testenv.Eventually(t, "the server to get the message", func() bool { return held() == 2 })
		})
	})
}

func TestSilentProxyHoldsBackClosesAndNewConnections(t *testing.T) {
	t.Parallel()
	proxy, proxied, direct := startProxy(t, "postgres")
	execute(t, proxied, "SELECT pg_advisory_lock(1)")

	proxy.Silence()
	proxied.Close()
	testenv.Eventually(t, "the close to be counted", func() bool { return proxy.Conns() == 0 })
	result := inBackground(testenv.Open(t, "postgres", proxy.DSN()), "SELECT 1")
	testenv.Eventually(t, "the new connection to be accepted", func() bool { return proxy.Conns() == 1 })
	assertStuckUntilRestored(t, proxy, result, func() {
		if len(testenv.AdvisoryLocks(t, direct)) != 1 {
			t.Error("the server saw the close")
		}
	})
	testenv.Eventually(t, "the close to arrive", func() bool { return len(testenv.AdvisoryLocks(t, direct)) == 0 })
}

func TestSilentProxyHoldsBackTheServersClose(t *testing.T) {
	t.Parallel()
	proxy, proxied, direct := startProxy(t, "pgx")
	pid := scalar[string](t, proxied, "SELECT pg_backend_pid()")
	proxy.Silence()
	execute(t, direct, "SELECT pg_terminate_backend("+pid+", 10000)")
	time.Sleep(quiet)
	if got := proxy.Conns(); got != 1 {
		t.Errorf("Conns during the silence = %d, want 1", got)
	}
	proxy.Restore()
	testenv.Eventually(t, "the close to arrive", func() bool { return proxy.Conns() == 0 })
}

func TestProxyDelaysAndCountsRoundTrips(t *testing.T) {
	t.Parallel()
	const trips, delay = 10, 5 * time.Millisecond
	proxy, proxied, _ := startProxy(t, "postgres")
	proxy.SetDelay(delay)
	before, start := proxy.RoundTrips(), time.Now()
	for range trips {
		execute(t, proxied, "SELECT 1")
	}
	if took := time.Since(start); took < trips*delay {
		t.Errorf("%d round trips took %v, want at least %v", trips, took, trips*delay)
	}
	if got := proxy.RoundTrips() - before; got != trips {
		t.Errorf("RoundTrips grew by %d, want %d", got, trips)
	}
}

// The difference between the two results shows how accurate the delay is.
func BenchmarkProxyDelay(b *testing.B) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			proxy, proxied, _ := startProxy(b, "postgres")
			proxy.SetDelay(delay)
			for b.Loop() {
				if _, err := proxied.Exec("SELECT 1"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
