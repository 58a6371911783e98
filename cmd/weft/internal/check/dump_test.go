package check_test

import (
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/weftnet/weft/cmd/weft/internal/check"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
)

func TestMisspeltPolicyFieldsGetSuggestions(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/dump.txtar")
	if err != nil {
		t.Fatal(err)
	}
	const nested = `---
{apiVersion: kuadrant.io/v1, kind: RateLimitPolicy, metadata: {name: a}, spec: {limits: {per-user: {rates: [{limit: 1, windwo: 1s}]}}}}`
	var out strings.Builder
	if err := check.Run(manifest.Parse("in", append(archive.Files[0].Data, nested...)), network.DefaultConfig()).WriteText(&out); err != nil {
		t.Fatal(err)
	}
	for _, meant := range []string{"numRetries", "circuitBreaker", "window"} {
		if !strings.Contains(out.String(), `did you mean "`+meant+`"?`) {
			t.Errorf("%s is not suggested:\n%s", meant, &out)
		}
	}
}
