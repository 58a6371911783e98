package agentapi

import "github.com/weftnet/weft/internal/problem"

// The values of TopologyItem.Health.
const (
	HealthOK      = "ok"
	HealthWarning = "warning"
	HealthFailing = "failing"
)

// Topology is the cluster's networks as one node knows them. "weft topology" builds it from other reports.
type Topology struct {
	Vpcs []TopologyVpc `json:"vpcs"`
	// Gateways are Gateway API's, which belong to no VPC.
	Gateways []TopologyItem `json:"gateways"`
	Notes    []string       `json:"notes"`
}

// TopologyVpc is a VPC with what hangs off its router.
type TopologyVpc struct {
	TopologyItem
	Subnets []TopologyItem `json:"subnets"`
	// Peers are the VPCs with which a peering works.
	Peers []string `json:"peers"`
	// Egress holds its VpcEgressGateways and, under the kinds ExternalPort and CentralGateway
	// with a Subnet's name, its router's external ports and its centralized Subnets' gateways.
	Egress []TopologyItem `json:"egress"`
}

// TopologyItem is one object.
type TopologyItem struct {
	Object problem.Ref `json:"object"`
	Detail string      `json:"detail,omitempty"`
	// Health is one of the Health constants, and Problems say why it is not HealthOK.
	Health   string   `json:"health"`
	Problems []string `json:"problems,omitempty"`
}
