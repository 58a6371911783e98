package layout

import (
	"slices"
	"strings"
	"testing"
)

var features = []string{"bgp", "egress", "l7proxy", "services"}

// layers lists the top-level folders from the bottom up. A package imports from its own layer and from lower ones.
var layers = [][]string{
	{"api", "bfd", "bpf", "internal", "ovn"},
	features,
	{"agent"},
	{"cmd", "test"},
}

// proxyLayers does the same inside the proxy.
var proxyLayers = [][]string{
	{"l7proxy/internal/engine"},
	{"l7proxy/internal/translate"},
	{"l7proxy/internal/source"},
}

// wiring packages put together the packages below them, which therefore do not import them.
var wiring = []string{"agent", "l7proxy", "l7proxy/internal/engine"}

// sharedModels are the only packages of a feature that another feature may import.
var sharedModels = []string{"bgp/bgpconf"}

// layerOf returns -1 for a folder that is in none.
func layerOf(folder string, layers [][]string) int {
	return slices.IndexFunc(layers, func(roots []string) bool { return within(folder, roots...) })
}

func topFolder(folder string) string {
	top, _, _ := strings.Cut(folder, "/")
	return top
}

// objection says why one package must not import another, or returns "".
func objection(from, to string) string {
	betweenFeatures := within(from, features...) && within(to, features...) && topFolder(from) != topFolder(to)
	proxyLayer := layerOf(from, proxyLayers)
	switch {
	case servesTests(from):
		return ""
	case servesTests(to):
		return "that is for tests only"
	case layerOf(to, layers) > layerOf(from, layers), proxyLayer >= 0 && layerOf(to, proxyLayers) > proxyLayer:
		return "that is in a higher layer"
	case slices.Contains(wiring, to) && within(from, to):
		return "that is the wiring above it"
	case betweenFeatures && !slices.Contains(sharedModels, to):
		return "that belongs to another feature"
	}
	return ""
}

// Test files are exempt: a test may put together what its package must not.
func TestImportsPointOneWay(t *testing.T) {
	tree := parse(t)
	for _, folder := range tree.paths() {
		if layerOf(folder, layers) < 0 {
			t.Errorf("%s is in no layer; add its top-level folder to one", folder)
		}
		for _, file := range slices.DeleteFunc(slices.Clone(tree.packages[folder]), tree.isTest) {
			for _, spec := range file.Imports {
				imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
				if why := objection(folder, imported); ours && why != "" {
					t.Errorf("%v imports %s, but %s", tree.positions.Position(spec.Pos()), imported, why)
				}
			}
		}
	}
}

func TestTheRulesObjectToUpwardImports(t *testing.T) {
	for from, to := range map[string]string{
		"internal/kube":                  "egress",
		"services/bpflb":                 "agent",
		"egress/node":                    "services/service",
		"agent/internal/leader":          "agent",
		"l7proxy/internal/engine/router": "l7proxy/internal/translate/policy",
		"ovn":                            "ovn/ovntest",
	} {
		if objection(from, to) == "" {
			t.Errorf("%s may import %s", from, to)
		}
	}
}
