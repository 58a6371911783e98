package main

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"
)

var updateExplanations = flag.Bool("update-explanations", false, "rewrite the expected output of http explain")

// The archive holds manifests, and then the output for each list of arguments.
func TestExplainFromFiles(t *testing.T) {
	const path = "testdata/explain.txtar"
	archive, err := txtar.ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for i := 1; i < len(archive.Files); i++ {
		var out strings.Builder
		root, expected := newRootCommand(), &archive.Files[i]
		root.SetIn(strings.NewReader(string(archive.Files[0].Data)))
		root.SetOut(&out)
		if err := execute(t.Context(), root, "weft", strings.Fields("http explain -f - "+expected.Name)); err != nil {
			printError(&out, err)
		}
		if *updateExplanations {
			expected.Data = []byte(out.String())
		} else if diff := cmp.Diff(string(expected.Data), out.String()); diff != "" {
			t.Errorf("%s (-want +got); -update-explanations rewrites it:\n%s", expected.Name, diff)
		}
	}
	if *updateExplanations {
		if err := os.WriteFile(path, txtar.Format(archive), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
