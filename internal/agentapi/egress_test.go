package agentapi

import (
	"net/netip"
	"testing"
)

func TestAddressForHashesTheSourcesLastFourBits(t *testing.T) {
	g := EgressGateway{Addresses: []EgressAddress{
		{Holder: "idle"},
		{Holder: "low", Buckets: []int{0, 1, 2, 3, 4, 5, 6, 7}},
		{Holder: "high", Buckets: []int{8, 9, 10, 11, 12, 13, 14, 15}},
	}}
	for source, want := range map[string]string{"10.0.0.7": "low", "10.0.0.8": "high", "10.0.0.16": "low", "fd00::12f": "high"} {
		if got := g.AddressFor(netip.MustParseAddr(source)).Holder; got != want {
			t.Errorf("%s leaves by %q, want %q", source, got, want)
		}
	}
	g.Addresses = g.Addresses[:1]
	if got := g.AddressFor(netip.MustParseAddr("10.0.0.7")).Holder; got != "" {
		t.Errorf("with no buckets the source leaves by %q", got)
	}
}
