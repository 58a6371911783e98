// Package egress implements VpcEgressGateway.
//
// Each of spec.replicas is a seat: an external address, and a virtual next hop
// in the VPC that leads to it. Sources are split by their low bits into slots,
// and OVN's routing policies send each slot to one seat, so a pod keeps one
// address. A replica is a network namespace on a node, and holds any number of
// seats. When one dies another takes its seats by announcing their addresses,
// which needs neither the leader nor the northbound database.
//
// The Planner runs on the leader. It decides without I/O, and stores a plan for
// each gateway in a ConfigMap. A Node runs the replicas that the plans give it,
// and adds its reports to the same ConfigMaps.
package egress
