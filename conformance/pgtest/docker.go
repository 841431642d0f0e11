package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"

	"github.com/lockkit/lockkit/internal/pgserver"
	"github.com/lockkit/lockkit/internal/pgserver/janitor"
)

const (
	containerPort = "5432/tcp"
	startTimeout  = 2 * time.Minute
	pollInterval  = 100 * time.Millisecond
)

// defaultImage is a variable so that tests can use one that needs no pull.
var defaultImage = "postgres:17"

var containers = janitor.New("containers", removeContainer)

var started = struct {
	sync.Mutex
	byImage map[string]func() (server, error)
}{byImage: map[string]func() (server, error){}}

// container returns this process's container of an image, starting it if need be.
func container(image string) (server, error) {
	started.Lock()
	if started.byImage[image] == nil {
		started.byImage[image] = sync.OnceValues(func() (server, error) { return startContainer(image) })
	}
	start := started.byImage[image]
	started.Unlock()

	s, err := start()
	if err != nil {
		return server{}, fmt.Errorf("run %s in Docker: %w", image, err)
	}
	return s, nil
}

func startContainer(image string) (server, error) {
	pool, err := dockertest.NewPool("")
	if err != nil {
		return server{}, err
	}
	defer pool.Client.HTTPClient.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	if err := pool.Client.PingWithContext(ctx); err != nil {
		return server{}, err
	}

	name, password := "lockkit-test-"+strings.ToLower(rand.Text()), rand.Text()
	if err := containers.Watch(name); err != nil {
		return server{}, err
	}
	repository, tag := splitImage(image)
	resource, err := pool.RunWithOptions(&dockertest.RunOptions{
		Name:         name,
		Repository:   repository,
		Tag:          tag,
		Env:          []string{"POSTGRES_USER=" + pgserver.Superuser, "POSTGRES_PASSWORD=" + password, "POSTGRES_DB=postgres"},
		Cmd:          append([]string{"postgres"}, pgserver.Flags(pgserver.Settings)...),
		ExposedPorts: []string{containerPort},
		PortBindings: map[docker.Port][]docker.PortBinding{containerPort: {{HostIP: "127.0.0.1"}}},
	}, func(host *docker.HostConfig) { host.PublishAllPorts = false })
	if err != nil {
		return server{}, err
	}
	s := server{DSN: pgserver.URL(resource.GetHostPort(containerPort), password)}
	if err := awaitServer(pool.Client, name, s); err != nil {
		return server{}, redact(fmt.Errorf("%w\n%s", err, containerLog(pool.Client, name)), password)
	}
	return s, nil
}

// splitImage does not take a registry's port for a tag.
func splitImage(image string) (repository, tag string) {
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, "latest"
}

// awaitServer connects over TCP, where the image's temporary first server does not listen.
func awaitServer(client *docker.Client, name string, s server) error {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(pollInterval) {
		c, err := client.InspectContainer(name)
		if err != nil {
			return err
		}
		if !c.State.Running {
			return fmt.Errorf("the container exited with status %d", c.State.ExitCode)
		}
		if err := s.exec("pgtest", "SELECT 1"); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func containerLog(client *docker.Client, name string) string {
	var log strings.Builder
	err := client.Logs(docker.LogsOptions{
		Container: name, Stdout: true, Stderr: true, Tail: "30", OutputStream: &log, ErrorStream: &log,
	})
	if err != nil {
		return "no log: " + err.Error()
	}
	return log.String()
}

// removeContainer keeps trying for a while if there is no such container,
// since the test may have died while the daemon was creating it.
func removeContainer(name string) error {
	const creationTime = 3 * time.Second
	pool, err := dockertest.NewPool("")
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(creationTime); time.Now().Before(deadline); time.Sleep(pollInterval) {
		err := pool.Client.RemoveContainer(docker.RemoveContainerOptions{ID: name, Force: true, RemoveVolumes: true})
		if _, absent := errors.AsType[*docker.NoSuchContainer](err); !absent {
			return err
		}
	}
	return nil
}
