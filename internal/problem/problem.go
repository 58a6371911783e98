// Package problem describes what is wrong with a user's object. Translators
// return Problems; the agent turns them into conditions and Events, and
// "weft check" prints them with a file and line. It touches nothing.
package problem

import (
	"fmt"
	"strings"
)

// Ref names a Kubernetes object.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + "/" + r.Name
	}
	return r.Kind + "/" + r.Namespace + "/" + r.Name
}

// ParseRef undoes Ref.String.
func ParseRef(text string) Ref {
	kind, name, _ := strings.Cut(text, "/")
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return Ref{Kind: kind, Namespace: namespace, Name: name}
	}
	return Ref{Kind: kind, Name: name}
}

// Class says what a Problem means for its object.
type Class string

const (
	// Invalid means that the object, or one entry in it, is refused.
	Invalid Class = "Invalid"
	// Unresolved means that an object it refers to is absent. Offline this is
	// only a warning, since the cluster may hold that object.
	Unresolved Class = "Unresolved"
	// Unsupported means that a field is accepted but has no effect.
	Unsupported Class = "Unsupported"
	// Warning means that a field is in force but may not do what it appears to.
	Warning Class = "Warning"
)

// Problem is one finding about one field.
type Problem struct {
	Object Ref   `json:"object"`
	Class  Class `json:"class"`
	// Field is a path such as "spec.policyRoutes[2].match", or empty for the whole object.
	Field string `json:"field,omitempty"`
	// Reason is a CamelCase word for conditions and Events.
	Reason string `json:"reason"`
	// Message states the fault and its remedy.
	Message string `json:"message"`
}

// IsFault reports whether p keeps its object, or an entry of it, from working.
func (p Problem) IsFault() bool { return p.Class == Invalid || p.Class == Unresolved }

// Detail is the text for a condition or an Event, where the object is implied.
func (p Problem) Detail() string {
	if p.Field == "" {
		return p.Message
	}
	return p.Field + ": " + p.Message
}

func (p Problem) Error() string { return p.Object.String() + " " + p.Detail() }

// List collects Problems. The zero value is ready to use.
type List []Problem

// For returns a Reporter that appends Problems about one object to l.
func (l *List) For(object Ref) Reporter { return Reporter{list: l, object: object} }

// ByObject groups the Problems, keeping their order.
func (l *List) ByObject() map[Ref]List {
	groups := make(map[Ref]List)
	for _, p := range *l {
		groups[p.Object] = append(groups[p.Object], p)
	}
	return groups
}

// Reporter records Problems about one object.
type Reporter struct {
	list   *List
	object Ref
}

// Invalid records that field is refused.
func (r Reporter) Invalid(field, reason, format string, args ...any) {
	r.add(Invalid, field, reason, fmt.Sprintf(format, args...))
}

// Unresolved records that field names an absent object.
func (r Reporter) Unresolved(field, reason, format string, args ...any) {
	r.add(Unresolved, field, reason, fmt.Sprintf(format, args...))
}

// Unsupported records that field is accepted and has no effect.
func (r Reporter) Unsupported(field, format string, args ...any) {
	r.add(Unsupported, field, "UnsupportedField", fmt.Sprintf(format, args...))
}

// Warning records that field is in force but may not do what it appears to.
func (r Reporter) Warning(field, reason, format string, args ...any) {
	r.add(Warning, field, reason, fmt.Sprintf(format, args...))
}

func (r Reporter) add(class Class, field, reason, message string) {
	*r.list = append(*r.list, Problem{Object: r.object, Class: class, Field: field, Reason: reason, Message: message})
}
