// Package manifest reads Kubernetes objects from YAML and JSON files, and
// remembers the line of every field. It reads a file as kubectl would, and a
// fault in one document does not hide the others. It also holds Weft's one
// strict decoder, for objects and for any other JSON or YAML.
//
// Only Load touches anything: it reads the files that it is given.
package manifest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/internal/problem"
)

// Limits on what is read from one file.
const (
	// MaxFileSize is in bytes.
	MaxFileSize = 32 << 20
	// MaxAliasSize is roughly how many bytes YAML aliases may stand for.
	MaxAliasSize = 16 << 20
	// MaxDepth is how deep lists and mappings may nest.
	MaxDepth = 200
)

// Position is a place in the input. Line is 0 for a file as a whole.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line,omitempty"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Error is a file or a document that could not be read as objects.
type Error struct {
	Position
	Message string `json:"message"`
}

func (e *Error) Error() string { return fmt.Sprintf("%v: %s", e.Position, e.Message) }

func errorAt(line int, format string, args ...any) *Error {
	return &Error{Position: Position{Line: line}, Message: fmt.Sprintf(format, args...)}
}

// Set is what some files hold.
type Set struct {
	// Objects are in the order of the input. Of several with one name only the
	// last is here, as only it would be left after "kubectl apply".
	Objects []*Object
	// Errors are the parts of the input that could not be read.
	Errors []*Error
	// Foreign are documents, found in a folder, that look nothing like objects:
	// a chart's values, for instance.
	Foreign []Position
	// Files are the files that were read.
	Files []string
}

// Object is one object, not yet decoded.
type Object struct {
	Position
	GVK schema.GroupVersionKind
	// Namespace is empty for a cluster-scoped kind, and else "default" unless given.
	Namespace string
	Name      string
	// Replaces are the earlier documents with the same kind and name.
	Replaces []Position

	root *value
}

// Ref names the object as Problems do.
func (o *Object) Ref() problem.Ref {
	return problem.Ref{Kind: o.GVK.Kind, Namespace: o.Namespace, Name: o.Name}
}

// Locate returns the position of a field such as "spec.policyRoutes[2].match"
// or "metadata.labels[example.com/a]". For an absent field it returns that of
// the nearest enclosing one.
func (o *Object) Locate(field string) Position {
	if o.root == nil {
		return o.Position
	}
	return Position{File: o.File, Line: o.root.locate(field, o.Line)}
}

// Discard frees the object's content. It can then no longer be decoded, and
// Locate returns the object's own position for every field.
func (o *Object) Discard() { o.root = nil }

// Parse reads the objects in data, which came from the file called name.
func Parse(name string, data []byte) *Set {
	set := &Set{}
	set.add(name, data, false, nil)
	set.dropReplaced()
	return set
}

// add shows each object to seen, if there is one.
func (s *Set) add(file string, data []byte, inFolder bool, seen func(*Object)) {
	s.Files = append(s.Files, file)
	var kindErrs []*Error
	errs := scanFile(data, func(document *value) {
		if inFolder && document.get("kind") == nil && document.get("metadata") == nil && document.get("spec") == nil {
			s.Foreign = append(s.Foreign, Position{File: file, Line: document.line})
			return
		}
		first := len(s.Objects)
		kindErrs = append(kindErrs, s.addDocument(file, document, schema.GroupVersionKind{})...)
		for i := first; seen != nil && i < len(s.Objects); i++ {
			seen(s.Objects[i])
		}
	})
	errs = append(errs, kindErrs...)
	slices.SortStableFunc(errs, func(a, b *Error) int { return a.Line - b.Line })
	for _, err := range errs {
		err.File = file
	}
	s.Errors = append(s.Errors, errs...)
}

// addDocument adds an object, or the items of a list. The items of a typed
// list, such as a PodList, may leave out their kind, which is then implied.
func (s *Set) addDocument(file string, document *value, implied schema.GroupVersionKind) []*Error {
	gvk, err := kindOf(document, implied)
	if err != nil {
		return []*Error{err}
	}
	itemKind, isList := strings.CutSuffix(gvk.Kind, "List")
	items := document.get("items")
	if !isList && items != nil && strings.EqualFold(gvk.Kind, "List") {
		return []*Error{errorAt(document.get("kind").line, `there is no kind %q; did you mean "List"?`, gvk.Kind)}
	}
	if !isList || items == nil {
		s.Objects = append(s.Objects, newObject(file, document, gvk))
		return nil
	}
	if items.kind != listKind && items.kind != nullKind {
		return []*Error{errorAt(items.line, `items is %v; make it a list, with "- " before each object`, items.kind)}
	}
	var errs []*Error
	for _, item := range items.items {
		errs = append(errs, s.addDocument(file, item, gvk.GroupVersion().WithKind(itemKind))...)
	}
	return errs
}

var (
	kindPattern       = regexp.MustCompile(`^[A-Za-z][-A-Za-z0-9]*$`)
	apiVersionPattern = regexp.MustCompile(`^([-.a-z0-9]+/)?[-a-z0-9]+$`)
)

func kindOf(document *value, implied schema.GroupVersionKind) (schema.GroupVersionKind, *Error) {
	var none schema.GroupVersionKind
	if document.kind != mappingKind {
		return none, errorAt(document.line,
			`the document is %v, not an object; give each object apiVersion and kind, and put "---" between them`, document.kind)
	}
	for _, repeat := range document.repeats() {
		if repeat.key == "kind" || repeat.key == "metadata" {
			return none, errorAt(repeat.line, `%s appears twice in one document; put "---" between objects`, repeat.key)
		}
	}
	apiVersion, kind := document.get("apiVersion").string(), document.get("kind").string()
	switch {
	case apiVersion == "" && kind == "" && implied.Kind != "":
		return implied, nil
	case kind == "":
		return none, errorAt(document.line, `the document has no kind; add one, such as "kind: Vpc"`)
	case apiVersion == "":
		return none, errorAt(document.line, `the %s has no apiVersion; add one, such as "apiVersion: kubeovn.io/v1"`, kind)
	}
	// Otherwise a slip here would make the object pass for someone else's.
	if !kindPattern.MatchString(kind) {
		return none, errorAt(document.locate("kind", document.line), "kind is %+q; use only ASCII letters and digits", kind)
	}
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || !apiVersionPattern.MatchString(apiVersion) {
		return none, errorAt(document.locate("apiVersion", document.line),
			`apiVersion is %+q; write it as "group/version", in lower case`, apiVersion)
	}
	return version.WithKind(kind), nil
}

func newObject(file string, document *value, gvk schema.GroupVersionKind) *Object {
	metadata := document.get("metadata")
	object := &Object{
		Position: Position{File: file, Line: document.line},
		GVK:      unique.Make(gvk).Value(), // one copy of its strings for all objects of a kind
		Name:     metadata.get("name").string(),
		root:     document,
	}
	if !isClusterScoped(gvk.GroupKind()) {
		object.Namespace = cmp.Or(metadata.get("namespace").string(), "default")
	}
	return object
}

// isClusterScoped knows the kinds that Weft reads. With no API server to ask,
// the rest are taken to be namespaced.
func isClusterScoped(kind schema.GroupKind) bool {
	switch kind.Group {
	case "kubeovn.io":
		return kind.Kind != "VpcEgressGateway"
	case "gateway.networking.k8s.io":
		return kind.Kind == "GatewayClass"
	case "policy.networking.k8s.io":
		return true
	default:
		return kind.Group == "" && (kind.Kind == "Namespace" || kind.Kind == "Node")
	}
}

func (s *Set) dropReplaced() {
	type identity struct {
		group string
		ref   problem.Ref
	}
	latest := make(map[identity]*Object)
	for _, object := range s.Objects {
		id := identity{object.GVK.Group, object.Ref()}
		if earlier := latest[id]; earlier != nil && object.Name != "" {
			earlier.Replaces = append(earlier.Replaces, earlier.Position)
			object.Replaces = earlier.Replaces
		}
		latest[id] = object
	}
	s.Objects = slices.DeleteFunc(s.Objects, func(object *Object) bool {
		return object.Name != "" && latest[identity{object.GVK.Group, object.Ref()}] != object
	})
}
