// Package conformance runs Gateway API's own conformance suite, unmodified, against the lab.
//
// By default it runs the core tests of the HTTP, GRPC, TLS, TCP and UDP profiles.
// With WEFT_TEST_FULL=1 it runs the extended ones too.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	confv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"

	"github.com/weftnet/weft/internal/version"
	"github.com/weftnet/weft/test/e2e"
	"github.com/weftnet/weft/test/lab"
)

// insideVariable is set in the copy of this program that runs on the host "outside".
const insideVariable = "WEFT_CONFORMANCE_INSIDE"

// The addresses for the test of static addresses: the last of the lab's range, and one beyond it.
const (
	usableAddress   = "172.18.0.254"
	unusableAddress = "192.0.2.1"
)

// TestMain moves the whole process to "outside", since the suite opens sockets from many goroutines.
func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	err := runOutside()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func runOutside() error {
	if err := importGatewayImages(context.Background()); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), insideVariable+"=1", "KUBECONFIG="+lab.Kubeconfig, "NO_PROXY=*", "no_proxy=*")
	if err := lab.Outside.Netns().Do(cmd.Start); err != nil {
		return err
	}
	return cmd.Wait()
}

func TestConformance(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the lab needs root")
	}
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = "weft"
	options.RestConfig.QPS = -1
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName, suite.GatewayGRPCConformanceProfileName, suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName, suite.GatewayUDPConformanceProfileName,
	}
	// Left empty, the features are those in the GatewayClass's status. The profiles add their core ones.
	if !e2e.Full() {
		// Core tests require a TLS mode that is not declared to be refused.
		options.SupportedFeatures = []features.FeatureName{features.SupportGateway, features.SupportTLSRouteModeTerminate, features.SupportTLSRouteModeMixed}
	}
	options.UsableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: usableAddress}}
	options.UnusableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: unusableAddress}}
	options.Implementation = confv1.Implementation{
		Organization: "weftnet", Project: "weft", URL: "https://github.com/weftnet/weft", Version: version.Version,
		Contact: []string{"https://github.com/weftnet/weft/issues"},
	}
	awaitCleanLab(t, options.Client)
	conformance.RunConformanceWithOptions(t, options)
}

// awaitCleanLab waits until the namespaces of an earlier run have gone.
func awaitCleanLab(t *testing.T, c client.Client) {
	(&e2e.Cluster{T: t}).Eventually("an earlier run's namespaces to go", func() error {
		var namespaces corev1.NamespaceList
		if err := c.List(t.Context(), &namespaces); err != nil {
			return err
		}
		if slices.ContainsFunc(namespaces.Items, func(ns corev1.Namespace) bool {
			return strings.HasPrefix(ns.Name, "gateway-") && ns.DeletionTimestamp != nil
		}) {
			return errors.New("one is still terminating")
		}
		return nil
	})
}
