// Package bodybudget bounds the memory that all the request bodies buffered by policies take together.
// Each policy limits one request, and its author is only one of the process's tenants.
//
// It touches nothing outside the process.
package bodybudget

import "sync/atomic"

// Limit is the budget of the whole process, in bytes.
const Limit = 256 << 20

var used atomic.Int64

// Used returns how much of the budget is taken.
func Used() int64 { return used.Load() }

// Share is one body's part of the budget. The zero value holds nothing. It is not safe for concurrent use.
type Share struct{ held int64 }

// Reserve raises the share to size, and reports whether the budget allows that.
func (s *Share) Reserve(size int64) bool {
	for size > s.held {
		before := used.Load()
		after := before + size - s.held
		if after > Limit {
			return false
		}
		if used.CompareAndSwap(before, after) {
			s.held = size
		}
	}
	return true
}

// Grow returns body with room for n more bytes, or unchanged and false if the budget lacks them.
// Capacity is what is charged. It doubles, but not beyond the size at which the body is expected to end.
func (s *Share) Grow(body []byte, n int, expected int64) ([]byte, bool) {
	if n <= cap(body)-len(body) {
		return body, true
	}
	size := max(int64(len(body)+n), min(2*int64(cap(body)), expected))
	if !s.Reserve(size) {
		return body, false
	}
	return append(make([]byte, 0, size), body...), true
}

// Held reports whether there is anything to release.
func (s *Share) Held() bool { return s.held > 0 }

// Release gives the share back. It may be called again.
func (s *Share) Release() {
	if s.Held() {
		used.Add(-s.held)
		s.held = 0
	}
}
