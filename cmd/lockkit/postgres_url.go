package main

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"strings"
)

const defaultPort = "5432"

var (
	sslAlias = regexp.MustCompile(`(^|&)ssl=true(&|$)`)
	urlParts = regexp.MustCompile(`(?s)^(\w+://)(?:([^/?]*)@)?([^/?]*)([^?]*)\??(.*)$`)
)

// portableURL respells a URL so that every release of pgx reads it alike.
// Before v5.11 pgx uses net/url, which refuses an encoded socket path, misreads
// a list of hosts of which only some have ports, takes + for a space, and
// does not know ssl=true.
func portableURL(dsn string) string {
	parts := urlParts.FindStringSubmatch(dsn)
	if parts == nil {
		return dsn
	}
	scheme, user, hosts, path, query := parts[1], parts[2], parts[3], parts[4], parts[5]
	if user != "" {
		user = strings.ReplaceAll(user, "@", "%40") + "@"
	}
	if strings.ContainsAny(hosts, ",%") {
		hosts, query = "", strings.TrimSuffix(hostsAsQuery(hosts, query)+query, "&")
	}
	query = sslAlias.ReplaceAllString(query, "${1}sslmode=require$2")
	return scheme + user + hosts + cmp.Or(path, "/") + "?" + strings.ReplaceAll(query, "+", "%2B")
}

// hostsAsQuery turns "a:1,b:2" into "host=a,b&port=1,2&", less what query overrides.
func hostsAsQuery(list, query string) string {
	var hosts, ports []string
	for item := range strings.SplitSeq(list, ",") {
		host, port, err := net.SplitHostPort(item)
		if err != nil {
			host = strings.Trim(item, "[]")
		}
		if port == "" && item != list { // PGPORT does not fill the gaps of a list
			port = defaultPort
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	given, _ := url.ParseQuery(query) // pgx reports what is malformed
	var added string
	for name, values := range map[string][]string{"host": hosts, "port": ports} {
		if value := strings.Join(values, ","); value != "" && !given.Has(name) {
			added += name + "=" + value + "&"
		}
	}
	return added
}
