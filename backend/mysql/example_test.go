package mysqlbackend_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/lockkit/lockkit/advisory"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
)

func ExampleNew() {
	db, err := sql.Open("mysql", "app:secret@tcp(localhost:3306)/myapp")
	if err != nil {
		log.Fatal(err)
	}
	locker, err := advisory.New(mysqlbackend.New(db))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close()

	log.Print(locker.Do(context.Background(), advisory.Name("report"), func(context.Context) error { return nil }))
}
