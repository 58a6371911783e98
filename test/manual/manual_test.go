package manual

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

const root = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// find returns the checkout's files whose names end in suffix.
func find(t *testing.T, suffix string) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (path == root+"/bin" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// buildWeft returns the path of the command as this checkout has it.
func buildWeft(t *testing.T) string {
	t.Helper()
	weft := filepath.Join(t.TempDir(), "weft")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", weft, root+"/cmd/weft").CombinedOutput(); err != nil {
		t.Fatalf("build weft: %v\n%s", err, out)
	}
	return weft
}

// check runs `weft check` on the paths, where "-" is input. It returns the JSON report, and fails on an invalid object.
func check(t *testing.T, weft, input string, paths ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), weft, "check", "-o", "json")
	for _, path := range paths {
		cmd.Args = append(cmd.Args, "-f", path)
	}
	cmd.Stdin = strings.NewReader(input)
	report, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("weft check %v: %v\n%s%s", paths, err, input, report)
	}
	return string(report)
}

var (
	warning   = regexp.MustCompile(`"severity": ?"warning"`)
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	kindField = regexp.MustCompile(`(?m)^kind:`)
)

// A block of YAML holds whole objects, or else values for the chart.
func TestEveryBlockOfYAMLIsValid(t *testing.T) {
	weft := buildWeft(t)
	var objects, values int
	for _, page := range find(t, ".md") {
		for _, block := range yamlBlock.FindAllStringSubmatch(read(t, page), -1) {
			if kindField.MatchString(block[1]) {
				objects++
				check(t, weft, block[1], "-")
				continue
			}
			values++
			helm := exec.CommandContext(t.Context(), testenv.Program("helm"), "template", root+"/deploy/chart", "--values", "-", "--set", "apiServer.host=10.0.0.2")
			if !strings.Contains(block[1], "northbound:") && !strings.Contains(block[1], "central:") {
				helm.Args = append(helm.Args, "--set", "ovn.central.nodes[0].name=a,ovn.central.nodes[0].address=10.0.0.2")
			}
			helm.Stdin = strings.NewReader(block[1])
			if out, err := helm.CombinedOutput(); err != nil {
				t.Errorf("%s: the chart refuses these values: %v\n%s%s", page, err, block[1], out)
			}
		}
	}
	if objects == 0 || values == 0 {
		t.Errorf("found %d blocks of objects and %d of values", objects, values)
	}
}

var exampleRow = regexp.MustCompile(`(?m)^\| \[.*?\]\((.*?)\) \|.*\| ?(\S*) \|$`)

// Each example is judged with those that examples/README.md says to apply first.
func TestEveryExampleIsListedCleanAndTested(t *testing.T) {
	const dir = root + "/examples/"
	weft := buildWeft(t)
	needs := map[string]string{}
	for _, row := range exampleRow.FindAllStringSubmatch(read(t, dir+"README.md"), -1) {
		needs[row[1]] = row[2]
	}
	var tests strings.Builder
	for _, path := range find(t, ".go") {
		if strings.Contains(path, "/test/demo/") || strings.Contains(path, "/test/e2e/examples") {
			tests.WriteString(read(t, path))
		}
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		name := entry.Name()
		if name == "README.md" {
			continue
		}
		if _, listed := needs[name]; !listed {
			t.Errorf("examples/README.md does not list %s", name)
		}
		if !entry.IsDir() && !strings.Contains(tests.String(), `"`+name+`"`) {
			t.Errorf("no test applies %s", name)
		}
		var paths []string
		for ; name != ""; name = needs[name] {
			paths = slices.Insert(paths, 0, dir+name)
		}
		if report := check(t, weft, "", paths...); warning.MatchString(report) {
			t.Errorf("%v has warnings:\n%s", paths, report)
		}
	}
}

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^)#: ]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	prose := func(page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }
	for _, page := range find(t, ".md") {
		for _, found := range link.FindAllStringSubmatch(prose(page), -1) {
			target, anchor := page, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			named := func(title []string) bool {
				return anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(target), -1), named) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}
