// Package crdschema judges an object as the API server would when it is created: by the
// OpenAPI schema of its CRD, and by the CEL rules if the CRD is Weft's. It touches nothing.
//
// The folder schemas holds the constraints of Weft's CRDs. Of Gateway API's it holds only the structure:
// fields, types, bounds and the like, wide enough for both release channels. The proxy's translator
// checks what relates one of their fields to another.
// `make generate-api` writes the folder. A kind's file is parsed when the first such object is checked,
// so a process that reads no manifests keeps none of it in memory.
//
// The API server's own validation library is not used, because every agent would carry it.
// A test of "weft check" compares this package's verdicts with those of a real kube-apiserver.
package crdschema

import (
	"embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/internal/manifest"
)

//go:embed schemas/*.json
var files embed.FS

// versionedSchema is the schema that some versions of a kind share. A file holds a list of them, the stored version's first.
type versionedSchema struct {
	Versions []string `json:"versions"`
	Schema   *props   `json:"schema"`
}

// props has the OpenAPI keywords that the CRDs use. Generation fails on any other.
type props struct {
	Type        string          `json:"type,omitempty"`
	IntOrString bool            `json:"x-kubernetes-int-or-string,omitempty"`
	Nullable    bool            `json:"nullable,omitempty"`
	Default     json.RawMessage `json:"default,omitempty"`
	Enum        []any           `json:"enum,omitempty"`

	Format    string   `json:"format,omitempty"`
	Pattern   *pattern `json:"pattern,omitempty"`
	MinLength int      `json:"minLength,omitempty"`
	MaxLength *int     `json:"maxLength,omitempty"`

	Minimum *float64 `json:"minimum,omitempty"`
	Maximum *float64 `json:"maximum,omitempty"`

	Items    *props   `json:"items,omitempty"`
	MinItems int      `json:"minItems,omitempty"`
	MaxItems *int     `json:"maxItems,omitempty"`
	ListType string   `json:"x-kubernetes-list-type,omitempty"`
	ListKeys []string `json:"x-kubernetes-list-map-keys,omitempty"`

	Properties           map[string]*props `json:"properties,omitempty"`
	AdditionalProperties *props            `json:"additionalProperties,omitempty"`
	Required             []string          `json:"required,omitempty"`
	MinProperties        int               `json:"minProperties,omitempty"`
	MaxProperties        *int              `json:"maxProperties,omitempty"`

	AnyOf []*props `json:"anyOf,omitempty"`
	OneOf []*props `json:"oneOf,omitempty"`
	Not   *props   `json:"not,omitempty"`

	Rules []*rule `json:"x-kubernetes-validations,omitempty"`
}

// pattern is a regular expression that is compiled on first use. Most of a schema's are never needed.
type pattern struct {
	text     string
	compiled func() *regexp.Regexp
}

func (p *pattern) UnmarshalText(text []byte) error {
	p.text = string(text)
	p.compiled = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(p.text) })
	return nil
}

func (p *pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

func fileOf(kind schema.GroupKind) string { return "schemas/" + kind.Group + "_" + kind.Kind + ".json" }

var loaded = struct {
	sync.Mutex
	byKind map[schema.GroupKind][]versionedSchema
}{byKind: map[schema.GroupKind][]versionedSchema{}}

// schemaOf returns nil for a kind that has no CRD here. A version that the CRD
// lacks, and that Weft may still read, is judged as the stored version.
func schemaOf(gvk schema.GroupVersionKind) *props {
	loaded.Lock()
	defer loaded.Unlock()
	versions, ok := loaded.byKind[gvk.GroupKind()]
	if !ok {
		data, err := files.ReadFile(fileOf(gvk.GroupKind()))
		if err != nil {
			return nil
		}
		if err := manifest.DecodeJSON(data, "", &versions).Err(); err != nil {
			panic(fmt.Sprintf("the embedded schema of %s is damaged: %v", gvk.Kind, err))
		}
		loaded.byKind[gvk.GroupKind()] = versions
	}
	i := slices.IndexFunc(versions, func(v versionedSchema) bool { return slices.Contains(v.Versions, gvk.Version) })
	return versions[max(i, 0)].Schema
}
