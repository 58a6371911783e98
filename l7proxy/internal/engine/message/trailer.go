package message

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Trailer is the fields that follow a body. It may be filled after the stages have run,
// so they bar the names that they would have removed from a header.
type Trailer struct {
	Header
	barred [][]string
}

// Bar keeps fields with these names, or with underscores for their hyphens, from being passed on. It does not copy names.
func (t *Trailer) Bar(names []string) { t.barred = append(t.barred, names) }

// Passed returns the fields to pass on. Those that only a header may have are never among them.
func (t *Trailer) Passed() *Header {
	t.DelFunc(func(f Field) bool {
		return isHeaderOnly(f.Name) || slices.ContainsFunc(t.barred, func(names []string) bool { return Resembles(f.Name, names) })
	})
	return &t.Header
}

func isHeaderOnly(name []byte) bool {
	// gRPC's end every call, and are spared the copies.
	return !bytes.HasPrefix(name, []byte("grpc-")) && !httpguts.ValidTrailerHeader(strings.ReplaceAll(string(name), "_", "-"))
}

// Reset empties t and lifts its bars.
func (t *Trailer) Reset() {
	clear(t.fields) // they are in a section that is not used again
	t.Header.Reset()
	t.barred = t.barred[:0]
}

// Resembles reports whether name is one of names, or has underscores for the hyphens of one.
func Resembles(name []byte, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return Spells(name, other) })
}

// Spells reports whether name is other, but for case and for underscores in the place of hyphens.
// CGI, WSGI and the like cannot tell X_User from X-User.
func Spells[T string | []byte](name []byte, other T) bool {
	if len(name) != len(other) {
		return false
	}
	for i, c := range name {
		if Lower(c) != Lower(other[i]) && (c != '_' || other[i] != '-') {
			return false
		}
	}
	return true
}
