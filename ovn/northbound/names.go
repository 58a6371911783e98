package northbound

// A router has its Vpc's name, a switch its Subnet's, and a pod's port its IP
// object's. Other ports have a colon, which no Kubernetes name can hold, so no
// two objects can lead to one name.

// SubnetPort names a router's port on one of its Subnets.
func SubnetPort(subnet string) string { return "subnet:" + subnet }

// PeerPort names vpc's port towards remote.
func PeerPort(vpc, remote string) string { return "peer:" + vpc + ":" + remote }

// ExternalPort names vpc's port towards an external Subnet, and the switch behind it.
func ExternalPort(vpc, subnet string) string { return "external:" + vpc + ":" + subnet }

// UnroutedPort names the port that the catch-all route points at. It leads
// nowhere: OVN runs policies only on packets that have a route, and a policy
// can tell those that have no other by this outport.
func UnroutedPort(vpc string) string { return "unrouted:" + vpc }

// NodeGroup names the port group of one node's pods in the default VPC.
func NodeGroup(node string) string { return "weft_node_" + Digest(node) }
