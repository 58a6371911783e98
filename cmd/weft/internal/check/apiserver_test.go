package check_test

import (
	"encoding/json"
	"maps"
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

// routineShare says that one routine mutation in so many is tried, unless WEFT_TEST_FULL is 1.
const routineShare = 8

// stricter matches the fields of Gateway API in which Weft's own checks refuse some of what the CRDs allow.
var stricter = regexp.MustCompile(strings.Join([]string{
	`^spec\.parentRef\.(group|kind)$`,       // A ListenerSet's parent can only be a Gateway.
	`\.subjectAltNames\[\d+\]\.hostname$`,   // The pattern lets an IP address through, which the specification forbids.
	`\.(urlRewrite|requestRedirect)\.path$`, // The schema takes any text for a path.
	`\.(set|add)\[\d+\]\.value$`,            // The standard channel lets control characters into a header.
	`^spec\.rules\[\d+\]\.name$`,            // The standard channel lets rules share a name, which the specification forbids.
}, "|"))

// unbreakable matches the message of the rule about a path match's type. The field's enum refuses a bad type first.
var unbreakable = regexp.MustCompile(`^type .*RegularExpression`)

// TestVerdictsAreTheAPIServers gives the same objects to "weft check" and to a real API server.
// Weft has to accept an object of Gateway API's if either release channel does.
func TestVerdictsAreTheAPIServers(t *testing.T) {
	crds := crdtest.Served(t)
	standard := standardVariants(t, crds)
	server := crdtest.StartServer(t, slices.AppendSeq(slices.Clone(crds), maps.Values(standard)))
	valid := specsByKind(t, "valid.yaml")
	borderline := specsByKind(t, "borderline.yaml")
	invalid := specsByKind(t, "invalid.yaml")
	for _, crd := range crds {
		for i, version := range crd.Spec.Versions {
			if i > 0 && reflect.DeepEqual(specSchema(crd, version.Name), specSchema(crd, crd.Spec.Versions[0].Name)) {
				continue
			}
			kind := crd.Spec.Names.Kind
			t.Run(kind+"."+version.Name, func(t *testing.T) {
				t.Parallel()
				c := &comparison{t: t, server: server, crd: crd, version: version.Name}
				if variant, ok := standard[crd.Name]; ok {
					c.standard = &variant
				}
				c.run(valid[kind], borderline[kind], invalid[kind])
			})
		}
	}
}

// standardVariants returns the standard channel's CRDs that differ from their namesakes in crds.
// They are moved to a group of their own, so that one API server can serve both channels.
func standardVariants(t *testing.T, crds []apiextensionsv1.CustomResourceDefinition) map[string]apiextensionsv1.CustomResourceDefinition {
	standard := crdtest.StandardChannel(t)
	variants := map[string]apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range crds {
		variant, ok := standard[crd.Name]
		if !ok || reflect.DeepEqual(specSchema(variant, "v1"), specSchema(crd, "v1")) {
			continue
		}
		variant.Spec.Group = "standard.example.com"
		variant.Name = variant.Spec.Names.Plural + "." + variant.Spec.Group
		for i := range variant.Spec.Versions {
			variant.Spec.Versions[i].Served = true
		}
		variants[crd.Name] = variant
	}
	return variants
}

func specSchema(crd apiextensionsv1.CustomResourceDefinition, version string) apiextensionsv1.JSONSchemaProps {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	return crd.Spec.Versions[i].Schema.OpenAPIV3Schema.Properties["spec"]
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
	// standard is nil unless the kind has another schema in Gateway API's standard channel.
	standard *apiextensionsv1.CustomResourceDefinition

	accepted, refused int
	// refusals has the messages of both channels.
	refusals []string
}

func (c *comparison) run(valid, borderline, invalid []any) {
	schema := specSchema(c.crd, c.version)
	if len(valid) == 0 {
		c.t.Fatal("valid.yaml has no spec of this kind")
	}
	for _, spec := range slices.Concat(valid, borderline) {
		if refusal, findings := c.compare(crdtest.Mutation{Change: "a valid spec", Spec: spec}); refusal != nil || len(findings) > 0 {
			c.t.Errorf("the valid spec %v is refused: %v %#v", spec, refusal, findings)
		}
	}
	for _, spec := range invalid {
		if refusal, _ := c.compare(crdtest.Mutation{Change: "invalid.yaml", Spec: spec}); refusal == nil {
			c.t.Errorf("invalid.yaml: the API server accepts %v", spec)
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	full := os.Getenv("WEFT_TEST_FULL") == "1"
	for _, mutation := range crdtest.Mutations(schema, valid, random) {
		if full || !mutation.Routine || random.IntN(routineShare) == 0 {
			c.compare(mutation)
		}
	}
	rules := crdtest.RuleMessages(schema)
	if c.standard != nil {
		rules = append(rules, crdtest.RuleMessages(specSchema(*c.standard, c.version))...)
	}
	refusals := strings.Join(c.refusals, "\n")
	for _, message := range slices.Compact(slices.Sorted(slices.Values(rules))) {
		if !strings.Contains(refusals, message) && !unbreakable.MatchString(message) {
			c.t.Errorf("no object broke the rule %q; add one to invalid.yaml", message)
		}
	}
	c.t.Logf("the API server accepted %d objects and refused %d", c.accepted, c.refused)
}

func (c *comparison) object(crd apiextensionsv1.CustomResourceDefinition, mutation crdtest.Mutation) []byte {
	object, err := json.Marshal(map[string]any{
		"apiVersion": crd.Spec.Group + "/" + c.version,
		"kind":       crd.Spec.Names.Kind,
		"metadata":   map[string]string{"name": "subject"},
		"spec":       mutation.Spec,
	})
	if err != nil {
		c.t.Fatal(err)
	}
	return object
}

// judge returns the API server's refusal, or nil if either channel accepts the object.
func (c *comparison) judge(mutation crdtest.Mutation) *metav1.Status {
	ask := func(crd apiextensionsv1.CustomResourceDefinition) *metav1.Status {
		refusal := c.server.Judge(c.t, crd, c.version, c.object(crd, mutation))
		if refusal != nil {
			c.refusals = append(c.refusals, refusal.Message)
		}
		return refusal
	}
	refusal := ask(c.crd)
	if refusal != nil && c.standard != nil && ask(*c.standard) == nil {
		return nil
	}
	return refusal
}

// compare returns both verdicts on one object, and fails the test if they disagree.
func (c *comparison) compare(mutation crdtest.Mutation) (refusal *metav1.Status, errors []check.Finding) {
	object := c.object(c.crd, mutation)
	set := manifest.Parse("object", object)
	for _, verdict := range check.Run(set, network.DefaultConfig()).Objects {
		errors = slices.DeleteFunc(verdict.Findings, func(f check.Finding) bool { return f.Severity != check.SeverityError })
	}
	bySchema := crdschema.Check(set.Objects[0])
	refusal = c.judge(mutation)
	if refusal == nil {
		c.accepted++
		if len(bySchema) > 0 {
			c.t.Errorf("%s: the API server accepts what breaks the schema here: %v\n%.1000s", mutation.Change, bySchema, object)
		}
		c.wantNoStricter(mutation, errors)
		return nil, errors
	}
	c.refused++
	// The schemas of Weft's own CRDs are complete, so they have to refuse without the translators' help.
	if len(errors) == 0 || len(bySchema) == 0 && !crdtest.IsGatewayAPI(c.crd) {
		c.t.Errorf("%s: only the API server refuses it: %.500s\n%.1000s", mutation.Change, refusal.Message, object)
	} else if !namesACause(errors, refusal) {
		c.t.Errorf("%s: it is refused for another reason than the API server's: %.500s\n%#v", mutation.Change, refusal.Message, errors)
	}
	return refusal, errors
}

// wantNoStricter is about the checks that restate Gateway API's schemas for their messages.
// The other kinds' schemas leave most of the judging to the translators.
func (c *comparison) wantNoStricter(mutation crdtest.Mutation, errors []check.Finding) {
	for _, f := range errors {
		restates := c.crd.Spec.Group == "gateway.networking.k8s.io" && f.Reason == "UnsupportedValue"
		if f.Reason == crdschema.Reason || restates && !stricter.MatchString(f.Field) {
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
		return slices.ContainsFunc(errors, func(f check.Finding) bool { return overlap(subjectOf(f), cause.Field) })
	})
}

// subjectOf returns the field that a finding refuses. Weft looks no further into a filter or listener of a type that it lacks.
func subjectOf(f check.Finding) string {
	if f.Reason == "UnsupportedProtocol" || strings.HasPrefix(f.Message, "ExternalAuth is not supported") {
		return f.Field[:strings.LastIndexByte(f.Field, '.')]
	}
	return f.Field
}
