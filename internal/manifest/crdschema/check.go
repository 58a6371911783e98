package crdschema

import (
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
)

// Reason is that of every Problem that Check returns.
const Reason = "BreaksSchema"

// Check returns what the object's CRD would refuse. It leaves the metadata, the status and
// unknown fields to its caller, and returns nothing for a kind whose CRD it does not have.
func Check(object *manifest.Object) problem.List {
	root := schemaOf(object.GVK)
	if root == nil {
		return nil
	}
	content := object.Unstructured()
	applyDefaults(root, content)
	var v validator
	v.check(root, content, "")
	var problems problem.List
	for _, violation := range v.violations {
		problems.For(object.Ref()).Invalid(violation.field, Reason, "%s", violation.message)
	}
	return problems
}

// DropExplained removes from one object's problems those of Check that concern a field which
// other code has refused too, or a field around or inside that one. That code words it better.
func DropExplained(problems problem.List) problem.List {
	var kept problem.List
	for _, p := range problems {
		explains := func(other problem.Problem) bool {
			return other.Class == problem.Invalid && other.Reason != Reason && Overlap(p.Field, other.Field)
		}
		if p.Reason != Reason || !slices.ContainsFunc(problems, explains) {
			kept = append(kept, p)
		}
	}
	return kept
}

// dotted makes "a[key]" and "a.key" alike. Translators write a map's key both ways.
var dotted = strings.NewReplacer("[", ".", "]", "")

// Overlap reports whether two paths name the same field, or one a field inside the other.
func Overlap(a, b string) bool {
	if a == "" || b == "" {
		return true
	}
	a, b = dotted.Replace(a)+".", dotted.Replace(b)+"."
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
