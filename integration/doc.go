// Package integration tests lockkit with ORMs, schedulers, telemetry, migration
// tools and test doubles. It is a module of its own so that users inherit none
// of them. The recipes of docs/integrations.md and docs/recipes.md are in these files.
package integration
