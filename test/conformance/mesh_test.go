package conformance

import (
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"

	"github.com/weftnet/weft/test/e2e"
)

// TestMesh runs the mesh profiles' tests, unmodified, with ./echo in the place of their image.
// It writes no report, since a stand-in earns no claim of conformance.
func TestMesh(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the lab needs root")
	}
	e2e.Slow(t)
	options := conformance.DefaultOptions(t)
	agents, err := options.Clientset.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(t.Context(), "weft-agent", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if slices.Contains(agents.Spec.Template.Spec.Containers[0].Args, "--services=ovn") {
		t.Skip("routes on Services are not served with services=ovn")
	}
	importMeshImage(t)
	options.RestConfig.QPS, options.ReportOutputPath = -1, ""
	options.ConformanceProfiles = []suite.ConformanceProfileName{suite.MeshHTTPConformanceProfileName, suite.MeshGRPCConformanceProfileName}
	options.SupportedFeatures = features.SetsToNamesSet(features.MeshCoreFeatures, features.MeshExtendedFeatures,
		features.HTTPRouteCoreFeatures, features.HTTPRouteExtendedFeatures, features.GRPCRouteCoreFeatures).UnsortedList()
	awaitCleanLab(t, options.Client)
	conformance.RunConformanceWithOptions(t, options)
}
