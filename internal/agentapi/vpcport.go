package agentapi

import (
	"context"
	"net/http"
	"net/netip"
)

// VPCNamespacePrefix, followed by a VPC's name, is where the node keeps its network namespace in that VPC.
const VPCNamespacePrefix = "/run/netns/weft-vpc-"

// VPCNamespace returns the path of the node's network namespace in a VPC.
func VPCNamespace(vpc string) string { return VPCNamespacePrefix + vpc }

// VPCPort is the node's way into one VPC. A socket made in Namespace reaches that VPC's Subnets and nothing else.
type VPCPort struct {
	Namespace string `json:"namespace"`
	// Addresses are the sources that the VPC's pods see.
	Addresses []netip.Addr `json:"addresses"`
}

// VPCPortRequest names the VPC that a port is wanted in.
type VPCPortRequest struct {
	Vpc string `json:"vpc"`
}

// EnsureVPCPort makes the node's port into a VPC if there is none, and returns
// once packets pass. The port goes ten minutes after the last call, but never
// while the agent is away.
func (c *Client) EnsureVPCPort(ctx context.Context, vpc string) (VPCPort, error) {
	return Call[VPCPort](ctx, c, http.MethodPost, "/v1/vpc-ports", VPCPortRequest{Vpc: vpc})
}
