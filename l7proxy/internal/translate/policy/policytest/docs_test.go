package policytest

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	gatewayxv1 "sigs.k8s.io/gateway-api/apisx/v1alpha1"
	"sigs.k8s.io/yaml"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	kuadrantv1 "github.com/weftnet/weft/api/kuadrant/v1"
)

var specTypes = map[string]reflect.Type{
	"BackendTrafficPolicy": reflect.TypeFor[envoygatewayv1.BackendTrafficPolicySpec](),
	"RateLimitPolicy":      reflect.TypeFor[kuadrantv1.RateLimitPolicySpec](),
	"XBackendTrafficPolicy": reflect.TypeFor[struct {
		gatewayxv1.BackendTrafficPolicySpec
		Session struct {
			IdleTimeout string `json:"idleTimeout"`
		} `json:"sessionPersistence"`
	}](),
}

// sameAs folds the blocks that repeat another's type and code into that one.
var sameAs = strings.NewReplacer(
	".compression.", ".compressor.", ".targetRef.", ".targetRefs.", ".rateLimit.local.", ".rateLimit.global.",
	".cost.response.", ".cost.request.", ".queryParams.", ".headers.", ".header.add.", ".header.set.",
	".overrides.", ".defaults.",
)

func canonical(path string) string {
	path = strings.TrimSuffix(sameAs.Replace(path+"."), ".")
	return strings.NewReplacer(".defaults.limits", ".limits", ".defaults.when", ".when", "Policy.when", "Policy.limits.when").Replace(path)
}

// leaves lists a type's fields as paths, with lists and maps passed through.
func leaves(path string, of reflect.Type) (paths []string) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, of.Kind()) {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct || of.NumField() == 0 || of.Name() == "IntOrString" {
		return []string{path}
	}
	for field := range of.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name {
		case "":
			paths = append(paths, leaves(path, field.Type)...)
		case "-":
		default:
			paths = append(paths, leaves(path+"."+name, field.Type)...)
		}
	}
	return paths
}

// served has the path of each policy field that some test gave to a running proxy.
var served sync.Map

func noteFields(text string) {
	for document := range strings.SplitSeq(text, "\n---\n") {
		var object struct {
			Kind string
			Spec any
		}
		if yaml.Unmarshal([]byte(document), &object) == nil && specTypes[object.Kind] != nil {
			noteValue(object.Kind, object.Spec)
		}
	}
}

func noteValue(path string, value any) {
	served.Store(canonical(canonical(strings.TrimSuffix(path, "\x00"))), true)
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			noteValue(path, element)
		}
	case map[string]any:
		for key, element := range value {
			key = "." + key
			if strings.HasSuffix(path, ".limits") || strings.HasSuffix(path, ".customTags") {
				key = "\x00" // a name of the user's, not a field
			}
			noteValue(strings.TrimSuffix(path, "\x00")+key, element)
		}
	}
}

var (
	kindRow  = regexp.MustCompile(`^\| \*\*(\w+)\*\* \|`)
	fieldRow = regexp.MustCompile("^\\| (`.*?`) \\| (supported|differs|not supported) \\| ?(.*)\\|$")
)

// documented maps each path in the manual's table to its verdict. A path stands for all beneath it.
func documented() (verdicts map[string]string, err error) {
	page, err := os.ReadFile("../../../../../docs/policies.md")
	verdicts, kind := map[string]string{}, ""
	for line := range strings.SplitSeq(string(page), "\n") {
		if row := kindRow.FindStringSubmatch(line); row != nil {
			kind = row[1]
		} else if row := fieldRow.FindStringSubmatch(line); row != nil {
			if row[2] != "supported" && row[3] == "" {
				return nil, fmt.Errorf("the row %s does not say how", line)
			}
			for name := range strings.SplitSeq(row[1], ", ") {
				verdicts[kind+"."+strings.Trim(name, "`")] = row[2]
			}
		}
	}
	return verdicts, err
}

// rowFor returns the longest documented path that covers leaf.
func rowFor(verdicts map[string]string, leaf string) string {
	for verdicts[leaf] == "" && strings.Contains(leaf, ".") {
		leaf = leaf[:strings.LastIndexByte(leaf, '.')]
	}
	return leaf
}

func allLeaves() (paths []string) {
	for kind, spec := range specTypes {
		paths = append(paths, leaves(kind, spec)...)
	}
	return paths
}

func TestTheManualHasEveryFieldAndNoOther(t *testing.T) {
	verdicts, err := documented()
	check(t, err)
	unused := maps.Clone(verdicts)
	for _, leaf := range allLeaves() {
		if verdicts[rowFor(verdicts, leaf)] == "" {
			t.Errorf("%s is in no row", leaf)
		}
		delete(unused, rowFor(verdicts, leaf))
	}
	for path := range unused {
		t.Errorf("%s is not a field", path)
	}
}

// TestMain fails a whole, passing run in which a field that the manual says works was never served.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // changes of health
	code := m.Run()
	verdicts, _ := documented() // a test has reported any error
	whole := code == 0 && !slices.ContainsFunc([]string{"run", "skip", "list"}, func(name string) bool { return flag.Lookup("test."+name).Value.String() != "" })
	for _, leaf := range allLeaves() {
		if _, ok := served.Load(canonical(canonical(leaf))); whole && !ok && verdicts[rowFor(verdicts, leaf)] != "not supported" {
			fmt.Printf("FAIL: the manual says that %s works, but no test uses it\n", leaf)
			code = 1
		}
	}
	os.Exit(code)
}
