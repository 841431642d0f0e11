package keys_test

import (
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/crc"
)

func ExampleParse() {
	key, err := keys.Parse("7,-1")
	fmt.Println(key == keys.Pair(7, -1), err)
	// Output: true <nil>
}

func ExampleCompare() {
	order := []keys.Key{keys.Pair(0, 1), keys.Int64(42), keys.Pair(0, -1), keys.Int64(-1)}
	slices.SortFunc(order, keys.Compare)
	fmt.Println(order)
	// Output: [-1 42 0,-1 0,1]
}

func ExampleNamespace() {
	billing := keys.Namespace(7, crc.Signed)
	fmt.Println(billing("lock-1")) // 7,-915167001
	// Output: 7,-915167001
}

func ExampleNamedNamespace() {
	fmt.Println(keys.NamedNamespace("foo", crc.Signed)("lock-1"))
	// Output: -1938594527,-915167001
}
