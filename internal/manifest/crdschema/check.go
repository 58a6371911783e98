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
	refused := map[string]bool{}
	holdsRefused := map[string]bool{}
	for _, p := range problems {
		if p.Class == problem.Invalid && p.Reason != Reason {
			fields := withParents(p.Field)
			refused[fields[0]] = true
			for _, field := range fields {
				holdsRefused[field] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool {
		if p.Reason != Reason {
			return false
		}
		fields := withParents(p.Field)
		return holdsRefused[fields[0]] || slices.ContainsFunc(fields, func(field string) bool { return refused[field] })
	})
}

// dotted makes "a[key]" and "a.key" alike. Translators write a map's key both ways.
var dotted = strings.NewReplacer("[", ".", "]", "")

// withParents returns a field's path, and then those of the fields around it. The last is empty, for the object.
func withParents(field string) []string {
	field = dotted.Replace(field)
	fields := []string{field}
	for field != "" {
		field = field[:max(strings.LastIndexByte(field, '.'), 0)]
		fields = append(fields, field)
	}
	return fields
}
