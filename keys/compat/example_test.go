package compat_test

import (
	"fmt"

	"github.com/lockkit/lockkit/keys/compat"
)

func ExampleHashText() {
	fmt.Println(compat.HashText("lock-1"))
	// Output: 1026498188
}

func ExampleWithAdvisoryLock() {
	fmt.Println(compat.WithAdvisoryLock("lock-1"))
	// Output: 1232316647,0
}

func ExampleFlyway() {
	fmt.Println(compat.Flyway("public", "flyway_schema_history"))
	// Output: 77433833903597
}
