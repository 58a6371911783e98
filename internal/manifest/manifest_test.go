package manifest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	kubectlyaml "sigs.k8s.io/yaml"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

const byteOrderMark = "\ufeff"

func vpc(name string) string {
	return "apiVersion: kubeovn.io/v1\nkind: Vpc\nmetadata:\n  name: " + name + "\n"
}

func vpcJSON(name string) string {
	return `{"apiVersion": "kubeovn.io\/v1", "kind": "Vpc", "metadata": {"name": "` + name + `", "labels": {"a": "\ud83d\ude00"}}}`
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// summary lists a Set's objects, then its errors.
func summary(set *Set) string {
	var lines []string
	for _, object := range set.Objects {
		lines = append(lines, fmt.Sprintf("%v@%d", object.Ref(), object.Line))
	}
	for _, err := range set.Errors {
		lines = append(lines, fmt.Sprintf("%d: %s", err.Line, err.Message))
	}
	return strings.Join(lines, " ")
}

func TestReadsFilesAsPeopleSaveThem(t *testing.T) {
	two, both := vpc("a")+"---\n"+vpc("b"), "Vpc/a@1 Vpc/b@6"
	for name, tc := range map[string]struct{ in, want string }{
		"plain":            {two, both},
		"no final newline": {strings.TrimSpace(two), both},
		"CRLF":             {strings.ReplaceAll(two, "\n", "\r\n"), both},
		"CR":               {strings.ReplaceAll(two, "\n", "\r"), both},
		"marks":            {byteOrderMark + vpc("a") + byteOrderMark + "---\n" + vpc("b"), both},
		"UTF-16LE":         {inUTF16(binary.LittleEndian, byteOrderMark+two), both},
		"UTF-16BE":         {inUTF16(binary.BigEndian, byteOrderMark+two), both},
		"empty":            {"", ""},
		"Helm":             {"---\n# Source: a\n---\n\n--- # b\n" + vpc("a") + "...\n---", "Vpc/a@6"},
		"directive":        {"%YAML 1.2\n---\n" + vpc("a"), "Vpc/a@3"},
		"flow":             {"{apiVersion: v1, kind: Pod, metadata: {name: p}}", "Pod/default/p@1"},
		"JSON stream":      {vpcJSON("a") + "\n\t" + vpcJSON("b") + "\n", "Vpc/a@1 Vpc/b@2"},
		"List":             {`{"apiVersion": "v1", "kind": "List", "items": [` + "\n" + vpcJSON("a") + "]}", "Vpc/a@2"},
		"empty List":       {"apiVersion: v1\nkind: List\nitems:\n", ""},
		"typed list":       {"apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: p, namespace: ns}\n", "Pod/ns/p@4"},
		"replaced":         {two + "---\n" + vpc("a") + "  namespace: ignored\n", "Vpc/b@6 Vpc/a@11"},
	} {
		if got := summary(Parse("f", []byte(tc.in))); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func aliasBomb() string {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i+1, i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return bomb
}

func TestSaysWhereAndWhyItCannotRead(t *testing.T) {
	for name, tc := range map[string]struct{ in, want string }{
		"others survive":  {vpc("a") + "---\na: b\nc: d: e\n---\n" + vpc("b"), "Vpc/a@1 Vpc/b@9 7: bad YAML: mapping values"},
		"tab":             {vpc("a") + "spec:\n\tnamespaces: []\n", "6: bad YAML: the line is indented with a tab"},
		"template":        {vpc("{{ .Values.name }}"), "4: a key is a mapping; this looks like a template"},
		"fence":           {"```yaml\n" + vpc("a"), "1: bad YAML: this is a Markdown fence"},
		"no-break space":  {"a: b\nkind:\u00a0Vpc\nc: d\n", "2: bad YAML: the line has a no-break space"},
		"JSON comment":    {"// note\n" + vpcJSON("a"), "1: bad YAML: this is no comment"},
		"padded kind":     {"apiVersion: v1\nkind: ' Vpc'\n", `2: kind is " Vpc"`},
		"capital group":   {"kind: Vpc\napiVersion: KubeOVN.io/v1\n", "in lower case"},
		"no separator":    {vpc("a") + vpc("b"), "7: metadata appears twice"},
		"no kind":         {"apiVersion: v1\n", "1: the document has no kind"},
		"no apiVersion":   {"kind: Vpc\n", "1: the Vpc has no apiVersion"},
		"bad apiVersion":  {"kind: Vpc\napiVersion: a/b/c\n", `2: apiVersion is "a/b/c"`},
		"array":           {"[1]", "1: the document is a list"},
		"bad items":       {"apiVersion: v1\nkind: List\nitems: {}\n", "3: items is a mapping"},
		"cut JSON":        {"{\n\"kind\": [\n", "2: the JSON ends too early"},
		"bad JSON":        {"{\n\"a\": 1\n\"b\": 2}", "3: bad JSON"},
		"Latin-1":         {"a: b\n# caf\xe9\n", "2: this is not UTF-8"},
		"marked Latin-1":  {byteOrderMark + "a: b\n# caf\xe9\n", "2: this is not UTF-8"},
		"unmarked UTF-16": {inUTF16(binary.LittleEndian, vpc("a")), "1: bad YAML: the line has a zero byte; save the file as UTF-8"},
		"tag":             {"match: !ct.est tcp\n", `1: YAML takes "!ct.est" for a tag`},
		"infinity":        {"a: .inf\n", "not a finite number"},
		"bad merge":       {"<<: [1]\n", "merge only mappings"},
		"alias bomb":      {aliasBomb(), "aliases stand for more than 16 MiB"},
		"alias loop":      {"a: &a [*a]\n", "an alias refers to itself"},
		"deep JSON":       {strings.Repeat(`{"a":`, MaxDepth+2), "nest more than 200 deep"},
		"large":           {strings.Repeat(" ", MaxFileSize+1), "0: the file is larger than 32 MiB"},
	} {
		if got := summary(Parse("f", []byte(tc.in))); !strings.Contains(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestValuesAreThoseThatKubectlReads(t *testing.T) {
	const document = `
booleans: [yes, "yes", Off, n, true, TRUE, !!str no]
numbers: [010, 0x10, 1_000, 1e3, 1.50, -0, 18446744073709551615, "1"]
strings: [2026-01-02, 10.0.0.1, 12:30:45, "::1", 02:00:00:00:00:01, !!binary aGk=]
nulls: [~, null, ""]
on: key
80: key
base: &base {a: 1, b: 2}
other: &other {b: 3, c: 4}
overridden: {<<: [*base, *other], a: 5}
mergedLast: {a: 5, <<: *base}
block: |
  --- not a marker
`
	var want, got any
	if err := kubectlyaml.Unmarshal([]byte(document), &want); err != nil {
		t.Fatal(err)
	}
	var documents []*value
	errs := scanFile([]byte(document), func(parsed *value) { documents = append(documents, parsed) })
	if len(errs) > 0 {
		t.Fatal(errs)
	}
	if err := json.Unmarshal(documents[0].appendJSON(nil), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

const faultyVpc = `apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: a
  creationTimestamp: yesterday
  annotations:
    example.com/a: "1"
    example.com/a.b: true
    same: x
    same: x
namespaces: [a]
spec:
  defaultSubnet: first
  defaultSubnet: second
  staticRoute: []
  enableBFD: true
  namespaces: a
  policyRoutes:
  -
  - priority: "10"
  - priority: 1.5
    match: ip4
`

func TestDecodeReportsEveryFaultAndKeepsTheRest(t *testing.T) {
	object := Parse("f", []byte(faultyVpc)).Objects[0]
	var decoded kubeovnv1.Vpc
	var got []string
	for _, p := range object.Decode(&decoded) {
		detail, _, _ := strings.Cut(p.Detail(), ": parsing time")
		got = append(got, fmt.Sprintf("%v %s", object.Locate(p.Field), detail))
	}
	want := []string{
		`f:5 metadata.creationTimestamp: is a string, which is no valid Time`,
		`f:8 metadata.annotations[example.com/a.b]: is a boolean (true) where a string belongs; put it in quotes`,
		`f:11 namespaces: there is no such field; indent it if it belongs under "spec"`,
		`f:14 spec.defaultSubnet: appears twice, and the first would be lost; join them or remove one`,
		`f:15 spec.staticRoute: there is no such field; did you mean "staticRoutes"?`,
		`f:16 spec.enableBFD: there is no such field; did you mean "enableBfd"?`,
		`f:17 spec.namespaces: is a string where a list belongs; put each entry on a line that starts with "- "`,
		`f:19 spec.policyRoutes[0]: the entry is empty; fill it in or remove it`,
		`f:20 spec.policyRoutes[1].priority: is a string where a number belongs; write digits, without quotes`,
		`f:21 spec.policyRoutes[2].priority: is 1.5; use a whole number that fits in int`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	wantSpec := kubeovnv1.VpcSpec{DefaultSubnet: "second", PolicyRoutes: []kubeovnv1.PolicyRoute{{}, {}, {Match: "ip4"}}}
	if diff := cmp.Diff(wantSpec, decoded.Spec); diff != "" {
		t.Error(diff)
	}
}

func TestAWholeNumberInJSONMayHaveAPoint(t *testing.T) {
	var vlan kubeovnv1.Vlan
	object := Parse("f", []byte(`{"apiVersion": "kubeovn.io/v1", "kind": "Vlan", "spec": {"id": 30.0}}`)).Objects[0]
	if problems := object.Decode(&vlan); len(problems) > 0 || vlan.Spec.ID != 30 {
		t.Errorf("got the ID %d and the problems %v", vlan.Spec.ID, problems)
	}
}

func TestDecodeQuotesNoSecret(t *testing.T) {
	objects := Parse("f", []byte(`
{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: 271828, b: "271828!"}, stringData: {c: 271828}}
---
{apiVersion: kubeovn.io/v1, kind: BgpConf, metadata: {name: a}, spec: {password: 271828}}
`)).Objects
	problems := append(objects[0].Decode(new(corev1.Secret)), objects[1].Decode(new(kubeovnv1.BgpConf))...)
	if text := fmt.Sprint(problems); len(problems) != 4 || strings.Contains(text, "271828") {
		t.Errorf("want four problems that show no value: %s", text)
	}
}

func TestLocateStopsAtTheNearestField(t *testing.T) {
	object := Parse("f", []byte(faultyVpc)).Objects[0]
	for path, want := range map[string]int{
		"":                                      1,
		"status.conditions":                     1,
		"spec.policyRoutes[2].match":            22,
		"spec.policyRoutes[2].action":           21,
		"spec.policyRoutes[9].match":            18,
		"metadata.annotations.example.com/a":    7,
		`metadata.annotations["example.com/a"]`: 7,
	} {
		if got := object.Locate(path).Line; got != want {
			t.Errorf("%q is at line %d, want %d", path, got, want)
		}
	}
}

func TestLoadWalksFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"in/b.YML": vpc("b"), "in/a/a.json": vpcJSON("a"), "in/.git/c.yaml": vpc("hidden"),
		"in/notes.txt": vpc("notes"), "in/values.yaml": "replicas: 1\n", "named": vpc("named"),
	} {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(content), 0o600))
	}
	must(t, os.Symlink("..", "in/a/loop"))
	must(t, os.Symlink("b.YML", "in/link.yaml"))
	must(t, syscall.Mkfifo("in/pipe.yaml", 0o600))

	set := Load([]string{"in", "named", "absent", Stdin}, strings.NewReader("\n"+vpc("b")))
	if got, want := summary(set), "Vpc/a@1 Vpc/named@1 Vpc/b@2 0: cannot read it: no such file or directory"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	if diff := cmp.Diff([]Position{{"in/b.YML", 1}}, set.Objects[2].Replaces); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]Position{{"in/values.yaml", 1}}, set.Foreign); diff != "" {
		t.Error(diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{faultyVpc, vpcJSON("a"), "a: &a {b: 1}\nc: {<<: *a}\n---\n" + vpc("a")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, object := range Parse("f", data).Objects {
			if encoded := object.root.appendJSON(nil); !json.Valid(encoded) {
				t.Errorf("not JSON: %s", encoded)
			}
			for _, p := range object.Decode(&kubeovnv1.Vpc{}) {
				if object.Locate(p.Field).Line < 1 {
					t.Errorf("no line for %v", p)
				}
			}
		}
	})
}
