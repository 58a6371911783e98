package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func runCheck(stdin string, args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(append([]string{"check"}, args...))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	err := root.Execute()
	return out.String(), err
}

const misspeltVpc = `apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: a}
spec:
  "namespace\e": [a]
---
{apiVersion: v1, kind: Namespace, metadata: {name: a}}
`

func TestCheckPrintsText(t *testing.T) {
	got, err := runCheck(misspeltVpc, "-f", "-", "-f", "absent.yaml")
	want := `<stdin>:1: Vpc/a: invalid
  <stdin>:5: error: spec.namespace\x1b: there is no such field; did you mean "namespaces"?
absent.yaml: error: cannot read it: no such file or directory
1 object checked: 1 invalid, 0 warnings, 1 other error; 1 passed over as not Weft's
`
	if diff := cmp.Diff(want, got); diff != "" || !errors.Is(err, errReported) {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestCheckPrintsJSON(t *testing.T) {
	got, err := runCheck(misspeltVpc, "-f", "-", "-o", "json")
	want := `{ "valid": false, "objects": [ { "kind": "Vpc", "name": "a", "file": "<stdin>", "line": 1, "valid": false, "findings": [ { ` +
		`"file": "<stdin>", "line": 5, "severity": "error", "field": "spec.namespace\u001b", "reason": "UnknownField", ` +
		`"message": "there is no such field; did you mean \"namespaces\"?" } ] } ], "errors": [], "passedOver": 1 }`
	if diff := cmp.Diff(want, strings.Join(strings.Fields(got), " ")); diff != "" || !errors.Is(err, errReported) {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestCheckTakesTheClustersRanges(t *testing.T) {
	const subnet = "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: a}, spec: {cidrBlock: 10.16.1.0/24}}"
	if out, err := runCheck(subnet, "-f", "-"); !errors.Is(err, errReported) || !strings.Contains(out, "ovn-default") {
		t.Errorf("with the default ranges: %v\n%s", err, out)
	}
	if out, err := runCheck(subnet, "-f", "-", "--pod-cidr", "10.244.0.0/16"); err != nil {
		t.Errorf("with another pod range: %v\n%s", err, out)
	}
}

func TestCheckRefusesToCheckNothing(t *testing.T) {
	empty := t.TempDir()
	if err := os.WriteFile(empty+"/notes.txt", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"nothing to check":   nil,
		"put -f before each": {"-f", "a.yaml", "b.yaml"},
		"there is no .yaml":  {"-f", empty},
		"--pod-cidr":         {"-f", "-", "--pod-cidr", "10.0.0.0"},
	} {
		if _, err := runCheck("", args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}

func TestCheckReportsWhatWouldCostTheProxyTooMuch(t *testing.T) {
	route := func(name string, matches int, expression string) string {
		var list []string
		for i := range matches {
			list = append(list, fmt.Sprintf("{path: {type: RegularExpression, value: '/%d%s'}}", i, expression))
		}
		return fmt.Sprintf("---\n{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s},\n"+
			"  spec: {parentRefs: [{name: edge}], rules: [{matches: [%s]}]}}\n", name, strings.Join(list, ", "))
	}
	const heavy = "(?:abc){1000}x{100}"
	var full string
	for i := range 8 {
		full += route(fmt.Sprint("a", i), 16, heavy)
	}
	if out, err := runCheck(redirecting+full, "-f", "-"); err != nil {
		t.Errorf("within the budget: %v\n%s", err, out)
	}
	for documents, wants := range map[string][]string{
		route("z", 1, strings.Repeat("(?:.*){1000}", 80)): {"HTTPRoute/default/z: invalid", "matches[0].path.value: it compiles to", "use * or +"},
		route("z", 20, heavy):                             {"HTTPRoute/default/z: invalid", "matches[16].path.value", "spread them over several objects"},
		full + route("z", 16, heavy):                      {"HTTPRoute/default/z: invalid", "spec.rules: with the namespace's older routes", "1 invalid"},
		`---
{apiVersion: kuadrant.io/v1, kind: RateLimitPolicy, metadata: {name: z}, spec: {
  targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: r},
  limits: {a: {rates: [{limit: 1, window: 1s}], when: [{predicate: "request.path.replace('a', request.path).size() > 0"}]}}}}
`: {"RateLimitPolicy/default/z: invalid", "spec.limits.a.when[0].predicate", "give it a constant argument"},
	} {
		out, err := runCheck(redirecting+documents, "-f", "-")
		for _, want := range wants {
			if !errors.Is(err, errReported) || !strings.Contains(out, want) {
				t.Errorf("got %v, want %q in:\n%s", err, want, out)
			}
		}
	}
}
