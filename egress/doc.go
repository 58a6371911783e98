// Package egress is the model of egress gateways: VpcEgressGateways, routers'
// external ports, centralized Subnets and bfdPorts. It does no I/O.
//
// A gateway has one egress IP for each of spec.replicas. Each egress IP comes
// with a virtual next hop in the VPC. Source addresses are hashed into buckets by
// their low bits, and OVN's routing policies send each bucket to one next hop, so
// a pod always leaves by the same egress IP.
//
// A replica is a network namespace on a node, and holds any number of egress IPs.
// When one dies, another takes over its egress IPs and their next hops by gratuitous
// ARP, which needs neither the leader nor the northbound database.
//
// Package controller runs Rounds of planning on the leader, and stores a plan for each
// gateway in a ConfigMap. Package node runs the replicas that the plans give a
// node, and adds its reports to the same ConfigMaps.
package egress
