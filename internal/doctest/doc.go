// Package doctest has only tests, which keep the manual true to the code.
package doctest
