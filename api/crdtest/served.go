package crdtest

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const weftModule = "github.com/weftnet/weft"

// Served returns the chart's CRDs, and those of Gateway API's experimental channel whose kinds Weft reads.
func Served(t *testing.T) (crds []apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	for _, pattern := range []string{
		moduleFolder(t, weftModule) + "/deploy/chart/crds/*.yaml",
		moduleFolder(t, "sigs.k8s.io/gateway-api") + "/config/crd/experimental/gateway.*.yaml",
	} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no CRDs at %s: %v", pattern, err)
		}
		for _, path := range paths {
			crds = append(crds, readCRDs(t, path)...)
		}
	}
	return slices.DeleteFunc(crds, func(crd apiextensionsv1.CustomResourceDefinition) bool {
		return crd.Kind != "CustomResourceDefinition" || slices.Contains([]string{"XBackend", "XMesh"}, crd.Spec.Names.Kind)
	})
}

func moduleFolder(t *testing.T, module string) string {
	t.Helper()
	folder, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil || strings.TrimSpace(string(folder)) == "" {
		t.Fatalf("find the module %s: %v; run 'go mod download'", module, err)
	}
	return strings.TrimSpace(string(folder))
}
