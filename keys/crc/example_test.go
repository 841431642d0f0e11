package crc_test

import (
	"fmt"

	"github.com/lockkit/lockkit/keys/crc"
)

func ExampleUnsigned() {
	fmt.Println(crc.Unsigned("lock-1"))
	// Output: 3379800295
}

func ExampleSigned() {
	fmt.Println(crc.Signed("lock-1"))
	// Output: -915167001
}
