// Package release tests what `make release` writes, as a user would meet it.
package release
