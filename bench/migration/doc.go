// Package migration has only tests, which run the recipe of docs/migrating.md
// against the libraries that it replaces.
package migration
