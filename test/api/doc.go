// Package api tests the public API on real PostgreSQL, through both
// drivers. It is apart from package advisory so that users inherit no driver.
package api
