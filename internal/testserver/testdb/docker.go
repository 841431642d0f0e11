package testdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"

	"github.com/lockkit/lockkit/internal/testserver/janitor"
)

const (
	startTimeout = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Image says how to run a product's official image, or one that starts as it does.
type Image struct {
	Default string
	Port    docker.Port
	Cmd     []string
	Env     func(password string) []string
	DSN     func(address, password string) string
}

var containers = janitor.New("containers", removeContainer)

func (s *Source) container(image string) (server, error) {
	started, err := s.once("image "+image, func() (string, error) { return s.startContainer(image) })
	if err != nil {
		return server{}, fmt.Errorf("run %s in Docker: %w", image, err)
	}
	return started, nil
}

func (s *Source) startContainer(image string) (dsn string, err error) {
	pool, err := dockertest.NewPool("")
	if err != nil {
		return "", err
	}
	defer pool.Client.HTTPClient.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), ConnectTimeout)
	defer cancel()
	if err := pool.Client.PingWithContext(ctx); err != nil {
		return "", err
	}

	name, password := "lockkit-test-"+strings.ToLower(rand.Text()), rand.Text()
	if err := containers.Watch(name); err != nil {
		return "", err
	}
	repository, tag := splitImage(image)
	resource, err := pool.RunWithOptions(&dockertest.RunOptions{
		Name:         name,
		Repository:   repository,
		Tag:          tag,
		Env:          s.Image.Env(password),
		Cmd:          s.Image.Cmd,
		ExposedPorts: []string{string(s.Image.Port)},
		PortBindings: map[docker.Port][]docker.PortBinding{s.Image.Port: {{HostIP: "127.0.0.1"}}},
	}, func(host *docker.HostConfig) { host.PublishAllPorts = false })
	if err != nil {
		return "", err
	}
	dsn = s.Image.DSN(resource.GetHostPort(string(s.Image.Port)), password)
	if err := s.awaitServer(pool.Client, name, dsn); err != nil {
		return "", Redact(fmt.Errorf("%w\n%s", err, containerLog(pool.Client, name)), password)
	}
	return dsn, nil
}

// splitImage does not take a registry's port for a tag.
func splitImage(image string) (repository, tag string) {
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, "latest"
}

// awaitServer connects over TCP, where the image's temporary first server does not listen.
func (s *Source) awaitServer(client *docker.Client, name, dsn string) error {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(pollInterval) {
		c, err := client.InspectContainer(name)
		if err != nil {
			return err
		}
		if !c.State.Running {
			return fmt.Errorf("the container exited with status %d", c.State.ExitCode)
		}
		if err := s.Admin.Ping(dsn); err == nil || time.Now().After(deadline) {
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
