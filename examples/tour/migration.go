package main

import (
	"context"
	"database/sql"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
)

func (t tour) migrateOnce(ctx context.Context) error {
	t.say("\n4. Replicas that start together migrate one at a time: a lock that ends with its connection")
	var replicas errgroup.Group
	for range 3 {
		replicas.Go(func() error { return t.migrate(ctx) })
	}
	return replicas.Wait()
}

func (t tour) migrate(ctx context.Context) error {
	locker, err := advisory.New(t.backend)
	if err != nil {
		return err
	}
	defer locker.Close()
	return locker.DoConn(ctx, t.db, advisory.Name("migrations"), func(ctx context.Context, conn *sql.Conn) error {
		t.say("   a replica begins")
		defer t.say("     and ends")
		return conn.PingContext(ctx) // a migration would run its statements on conn
	})
}
