// Package cost keeps what tenants configure within the proxy's memory. It counts what grows beyond
// its own text: regular expressions, CEL, templates, pages and hash tables.
//
// It touches nothing outside the process.
package cost

import (
	"cmp"
	"fmt"
)

// The budgets, in bytes. A namespace has one for its routes and one for its policies, so that neither displaces the other.
const (
	PerObject                                = 4 << 20
	RoutesPerNamespace, PoliciesPerNamespace = 32 << 20, 16 << 20
	// Assured is what a namespace gets of each, whatever the others take.
	Assured = 256 << 10
	// DefaultTotal is that of all namespaces, in a proxy with the default limit on its memory.
	DefaultTotal = 128 << 20
)

// Error is a refusal. Its text names the remedy, and stays the same while the refusal does.
type Error struct{ Reason, text string }

func (e *Error) Error() string { return e.text }

// ErrObject refuses an object that passes PerObject.
var ErrObject = &Error{"TooCostly", fmt.Sprintf("the object's expressions, templates and pages would take over %d MiB of each "+
	"proxy's memory; simplify them, or spread them over several objects", PerObject>>20)}

const reasonNamespace = "NamespaceTooCostly"

var (
	errRoutes = &Error{reasonNamespace, fmt.Sprintf("with the namespace's older routes, its expressions, rate limits and hash tables "+
		"would take over %d MiB of each proxy's memory; simplify or delete some", RoutesPerNamespace>>20)}
	errPolicies = &Error{reasonNamespace, fmt.Sprintf("with the namespace's older policies, its expressions, templates and pages "+
		"would take over %d MiB of each proxy's memory; simplify or delete some", PoliciesPerNamespace>>20)}
	errTotal = &Error{reasonNamespace, "with its older objects, the namespace would take more of each proxy's memory than all " +
		"namespaces have left; simplify or delete some, or have the proxy's memory limit raised"}
)

// Ledger is what has been admitted so far. It is not safe for concurrent use.
type Ledger struct {
	left, perNamespace int64
	errNamespace       *Error
	spent              map[string]int64
}

// ForRoutes returns a Ledger with the routes' part of total, for which zero means DefaultTotal.
func ForRoutes(total int64) *Ledger {
	return &Ledger{cmp.Or(total, DefaultTotal) * 2 / 3, RoutesPerNamespace, errRoutes, map[string]int64{}}
}

// ForPolicies returns one with the rest.
func ForPolicies(total int64) *Ledger {
	return &Ledger{cmp.Or(total, DefaultTotal) / 3, PoliciesPerNamespace, errPolicies, map[string]int64{}}
}

// Admit adds bytes to a namespace's, unless it refuses. A namespace gets no more than is then left, so something always is.
func (l *Ledger) Admit(namespace string, bytes int64) *Error {
	switch own := l.spent[namespace] + bytes; {
	case own > l.perNamespace:
		return l.errNamespace
	case own > max(l.left-bytes, Assured):
		return errTotal
	}
	l.spent[namespace] += bytes
	l.left -= bytes
	return nil
}
