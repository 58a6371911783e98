package nodegateway

import (
	"cmp"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// StateOf returns the State for a node with that join record: its interface, and the default VPC's networks.
func StateOf(join *network.Record, model *network.Model, podMTU int) State {
	state := State{MAC: join.MAC, MTU: cmp.Or(join.MTU, podMTU), Addresses: join.Addresses, Gateways: join.Gateways}
	for _, subnet := range model.Vpcs[network.DefaultVpc].Subnets {
		if subnet.Name == join.Subnet {
			continue
		}
		for _, prefix := range subnet.Prefixes() {
			served := Network{Subnet: subnet.Name, Prefix: prefix, MTU: subnet.MTU, Masquerade: subnet.NATOutgoing}
			if subnet.Central != nil {
				served.Source = ipnet.FirstOfFamily(subnet.Central.Sources[join.Node], prefix.Addr())
			}
			state.Networks = append(state.Networks, served)
		}
	}
	return state
}
