package main

import (
	"errors"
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
