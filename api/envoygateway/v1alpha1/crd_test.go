package v1alpha1_test

import (
	"testing"

	"github.com/weftnet/weft/api/crdtest"
)

func TestCRDAcceptsAllThatEnvoyGatewaysDoes(t *testing.T) {
	crdtest.AcceptsAsMuch(t, crdtest.Upstream(t, "backendtrafficpolicies-envoy-gateway-v1.6.7.yaml")[0])
}
