package crdtest

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const (
	weftModule    = "github.com/weftnet/weft"
	gatewayModule = "sigs.k8s.io/gateway-api"
)

// Served returns the chart's CRDs, and those of Gateway API's experimental channel whose kinds Weft reads.
func Served(t *testing.T) []apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	return slices.Concat(
		crdsAt(t, moduleFolder(t, weftModule)+"/deploy/chart/crds/*.yaml"),
		crdsAt(t, moduleFolder(t, gatewayModule)+"/config/crd/experimental/gateway.*.yaml"))
}

// StandardChannel returns the CRDs of Gateway API's standard channel, by name.
func StandardChannel(t *testing.T) map[string]apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	byName := map[string]apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range crdsAt(t, moduleFolder(t, gatewayModule)+"/config/crd/standard/gateway.*.yaml") {
		byName[crd.Name] = crd
	}
	return byName
}

// IsGatewayAPI reports whether a CRD is one of Gateway API's.
func IsGatewayAPI(crd apiextensionsv1.CustomResourceDefinition) bool {
	return strings.HasPrefix(crd.Spec.Group, "gateway.networking.")
}

func crdsAt(t *testing.T, pattern string) (crds []apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no CRDs at %s: %v", pattern, err)
	}
	for _, path := range paths {
		crds = append(crds, readCRDs(t, path)...)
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
