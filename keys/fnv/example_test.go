package fnv_test

import (
	"fmt"

	"github.com/lockkit/lockkit/keys/fnv"
)

func ExampleKey64a() {
	fmt.Println(fnv.Key64a("lock-1"))
	// Output: -6100601921697667356
}

func ExampleKey32a() {
	fmt.Println(fnv.Key32a("email:16788") == fnv.Key32a("invoice:28072"))
	// Output: true
}
