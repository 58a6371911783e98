package check_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"

	"github.com/weftnet/weft/cmd/weft/internal/check"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the expected part of each scenario")

// outline is a report without the messages, which the translators' own tests cover.
func outline(report check.Report) string {
	var out strings.Builder
	for _, object := range report.Objects {
		fmt.Fprintf(&out, "%d %v valid=%v\n", object.Line, object.Ref, object.Valid)
		for _, f := range object.Findings {
			fmt.Fprintln(&out, " ", strings.TrimSpace(fmt.Sprintln(f.Line, f.Severity, f.Reason, f.Field)))
		}
	}
	for _, err := range report.Errors {
		fmt.Fprintln(&out, err.Position, "error")
	}
	fmt.Fprintf(&out, "valid=%v passedOver=%d\n", report.Valid, report.PassedOver)
	return out.String()
}

// A scenario holds a manifest, then the outline of its report.
func TestScenarios(t *testing.T) {
	scenarios, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(scenarios) == 0 {
		t.Fatal("no scenarios", err)
	}
	for _, path := range scenarios {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			input, expected := archive.Files[0], &archive.Files[1]
			got := outline(check.Run(manifest.Parse(input.Name, input.Data), network.DefaultConfig()))
			if *update {
				expected.Data = []byte(got)
				if err := os.WriteFile(path, txtar.Format(archive), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(string(expected.Data), got); diff != "" {
				t.Errorf("the report differs (-want +got); -update rewrites it:\n%s", diff)
			}
		})
	}
}

func invalidObjects(report check.Report) string {
	var names []string
	for _, object := range report.Objects {
		if !object.Valid {
			names = append(names, object.Ref.String())
		}
	}
	return strings.Join(names, " ")
}

func TestPublishedManifests(t *testing.T) {
	folder := testenv.Corpus(t, "vpc")
	// By a file's number. Every other object is valid.
	invalid := map[string]string{
		"14": "Subnet/centralized Subnet/centralized-selector", // alternatives with one CIDR
		"16": "Subnet/ovn-test",                                // overlaps ovn-default
		"21": "Subnet/vpc-nat-gw-ext-subnet",                   // placeholders
		"22": "Vpc/custom-vpc Subnet/my-custom-subnet",         // fields that do not exist
	}
	files, err := filepath.Glob(folder + "/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatal("no manifests", err)
	}
	for _, file := range files {
		name, report := filepath.Base(file), check.Run(manifest.Load([]string{file}, nil), network.DefaultConfig())
		if got, want := invalidObjects(report), invalid[name[:2]]; got != want || len(report.Errors) > 0 || len(report.Objects) == 0 {
			t.Errorf("%s: want these invalid: %q; got\n%s", name, want, outline(report))
		}
	}
}

func TestExamplesAreValid(t *testing.T) {
	set := manifest.Load([]string{"../../../../examples"}, nil)
	for _, file := range set.Files {
		if report := check.Run(manifest.Load([]string{file}, nil), network.DefaultConfig()); !report.Valid {
			t.Errorf("%s:\n%s", file, outline(report))
		}
	}
	if len(set.Objects) == 0 {
		t.Error("no examples", set.Errors)
	}
}
