// Package egress implements VpcEgressGateway.
//
// Each of spec.replicas is a seat: an external address, and a virtual next hop
// in the VPC that leads to it. Sources are split by their low bits into slots,
// and OVN's routing policies send each slot to one seat, so a pod keeps one
// address. A replica is a network namespace on a node, and holds any number of
// seats. When one dies another takes its seats by announcing their addresses,
// which needs neither the leader nor the northbound database.
//
// This package is the model: its Planner decides without I/O. Package controller
// runs it on the leader, and stores a plan for each gateway in a ConfigMap. Package
// node runs the replicas that the plans give a node, and adds its reports to the
// same ConfigMaps.
package egress
