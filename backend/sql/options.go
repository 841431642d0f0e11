package sqlbackend

import (
	"fmt"
	"os"
)

// Option changes how [New] builds a backend.
type Option func(*options)

type options struct {
	dedicated bool
	identity  string
}

func newOptions(opts []Option) options {
	host, _ := os.Hostname() // the pid alone is still of use
	o := options{identity: fmt.Sprintf("%d@%s", os.Getpid(), host)}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// Dedicated says that db serves only this Locker, which may then use all of it,
// even a pool of one.
func Dedicated() Option { return func(o *options) { o.dedicated = true } }

// WithIdentity sets what follows the application's name on lock connections, as
// Inspect and pg_stat_activity show them. The default is pid@host, and ""
// leaves the name alone. The server keeps 63 bytes of the whole, and anything
// but printable ASCII shows as "?".
func WithIdentity(s string) Option { return func(o *options) { o.identity = s } }
