package check_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/api/crdtest"
	"github.com/weftnet/weft/cmd/weft/internal/check"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/network"
)

// stricter matches the fields of Gateway API in which Weft's own checks refuse some of what the CRDs allow.
var stricter = regexp.MustCompile(strings.Join([]string{
	`^spec\.parentRef\.(group|kind)$`,       // A ListenerSet's parent can only be a Gateway.
	`\.subjectAltNames\[\d+\]\.hostname$`,   // The pattern lets an IP address through, which the specification forbids.
	`\.(urlRewrite|requestRedirect)\.path$`, // The schema takes any text for a path.
}, "|"))

// unbreakable are the messages of rules that no object can break, because other constraints refuse it first.
var unbreakable = []string{"type must be one of ['Exact', 'PathPrefix', 'RegularExpression']"}

// TestVerdictsAreTheAPIServers gives the same objects to "weft check" and to a real API server.
func TestVerdictsAreTheAPIServers(t *testing.T) {
	crds := crdtest.Served(t)
	server := crdtest.StartServer(t, crds)
	valid, invalid := specsByKind(t, "valid.yaml"), specsByKind(t, "invalid.yaml")
	for _, crd := range crds {
		for i, version := range crd.Spec.Versions {
			schema := version.Schema.OpenAPIV3Schema.Properties["spec"]
			if i > 0 && reflect.DeepEqual(schema, crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]) {
				continue
			}
			kind := crd.Spec.Names.Kind
			t.Run(kind+"."+version.Name, func(t *testing.T) {
				t.Parallel()
				c := &comparison{t: t, server: server, crd: crd, version: version.Name}
				c.run(schema, valid[kind], invalid[kind])
			})
		}
	}
}

func specsByKind(t *testing.T, name string) (specs map[string][]any) {
	t.Helper()
	text, err := os.ReadFile("testdata/apiserver/" + name)
	if err == nil {
		err = manifest.DecodeYAML(string(text), &specs).Err()
	}
	if err != nil {
		t.Fatal(name, err)
	}
	return specs
}

// comparison is about one version of one kind.
type comparison struct {
	t       *testing.T
	server  *crdtest.Server
	crd     apiextensionsv1.CustomResourceDefinition
	version string

	accepted int
	refusals []string
}

func (c *comparison) run(schema apiextensionsv1.JSONSchemaProps, valid, invalid []any) {
	if len(valid) == 0 {
		c.t.Fatal("valid.yaml has no spec of this kind")
	}
	for _, spec := range valid {
		if refusal, findings := c.compare(crdtest.Mutation{Change: "valid.yaml", Spec: spec}); refusal != nil || len(findings) > 0 {
			c.t.Errorf("valid.yaml: %v is refused: %v %#v", spec, refusal, findings)
		}
	}
	for _, spec := range invalid {
		if refusal, _ := c.compare(crdtest.Mutation{Change: "invalid.yaml", Spec: spec}); refusal == nil {
			c.t.Errorf("invalid.yaml: the API server accepts %v", spec)
		}
	}
	for _, mutation := range crdtest.Mutations(schema, valid, rand.New(rand.NewPCG(1, 1))) {
		c.compare(mutation)
	}
	refusals := strings.Join(c.refusals, "\n")
	for _, message := range slices.Compact(slices.Sorted(slices.Values(crdtest.RuleMessages(schema)))) {
		if !strings.Contains(refusals, message) && !slices.Contains(unbreakable, message) {
			c.t.Errorf("no object broke the rule %q; add one to invalid.yaml", message)
		}
	}
	c.t.Logf("the API server accepted %d objects and refused %d", c.accepted, len(c.refusals))
}

// compare returns both verdicts on one object, and fails the test if they disagree.
func (c *comparison) compare(mutation crdtest.Mutation) (refusal *metav1.Status, errors []check.Finding) {
	object, err := json.Marshal(map[string]any{
		"apiVersion": c.crd.Spec.Group + "/" + c.version,
		"kind":       c.crd.Spec.Names.Kind,
		"metadata":   map[string]string{"name": "subject"},
		"spec":       mutation.Spec,
	})
	if err != nil {
		c.t.Fatal(err)
	}
	set := manifest.Parse("object", object)
	for _, verdict := range check.Run(set, network.DefaultConfig()).Objects {
		errors = slices.DeleteFunc(verdict.Findings, func(f check.Finding) bool { return f.Severity != check.SeverityError })
	}
	bySchema := crdschema.Check(set.Objects[0])
	refusal = c.server.Judge(c.t, c.crd, c.version, object)
	if refusal == nil {
		c.accepted++
		if len(bySchema) > 0 {
			c.t.Errorf("%s: the API server accepts what breaks the schema here: %v\n%.1000s", mutation.Change, bySchema, object)
		}
		c.wantNoStricter(mutation, errors)
		return nil, errors
	}
	c.refusals = append(c.refusals, refusal.Message)
	if len(bySchema) == 0 || len(errors) == 0 {
		c.t.Errorf("%s: only the API server refuses it: %.500s\n%.1000s", mutation.Change, refusal.Message, object)
	} else if !namesACause(errors, refusal) {
		c.t.Errorf("%s: it is refused for another reason than the API server's: %.500s\n%#v", mutation.Change, refusal.Message, errors)
	}
	return refusal, errors
}

// wantNoStricter is about the checks that restate Gateway API's schemas for their messages.
// The other kinds' schemas leave most of the judging to the translators.
func (c *comparison) wantNoStricter(mutation crdtest.Mutation, errors []check.Finding) {
	if c.crd.Spec.Group != "gateway.networking.k8s.io" {
		return
	}
	for _, f := range errors {
		if f.Reason == "UnsupportedValue" && !stricter.MatchString(f.Field) {
			c.t.Errorf("%s: only Weft refuses it: %s: %.200s", mutation.Change, f.Field, f.Message)
		}
	}
}

// overlap reports whether two paths name the same field, or one a field inside the other.
func overlap(a, b string) bool {
	dotted := strings.NewReplacer("[", ".", "]", "")
	a, b = dotted.Replace(a)+".", dotted.Replace(b)+"."
	return a == "." || strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

func namesACause(errors []check.Finding, refusal *metav1.Status) bool {
	if refusal.Details == nil {
		return true // The server names no field.
	}
	return slices.ContainsFunc(refusal.Details.Causes, func(cause metav1.StatusCause) bool {
		return slices.ContainsFunc(errors, func(f check.Finding) bool { return overlap(f.Field, cause.Field) })
	})
}
