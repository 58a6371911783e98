package controlplane

import (
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// Networks offers the network.Model at several widths, so that a Rule runs again only for the part that it reads.
// All of them hold parts of the latest Model.
type Networks struct {
	// Vpcs changes with anything in a Vpc or its Subnets, but the namespaces that they admit.
	Vpcs *memo.Table[string, *network.Vpc]
	// Layouts changes only with what network.SameLayout compares.
	Layouts *memo.Table[string, *network.Vpc]
	// Subnets includes the external ones.
	Subnets *memo.Table[string, *network.Subnet]

	topology memo.Value[*network.Model]
}

func newNetworks() *Networks {
	return &Networks{
		Vpcs:     memo.NewTable[string](network.SameVpc),
		Layouts:  memo.NewTable[string](network.SameLayout),
		Subnets:  memo.NewTable[string](network.SameSubnet),
		topology: memo.NewValue(network.SameTopology),
	}
}

// Set replaces the Model.
func (n *Networks) Set(m *network.Model) {
	n.Vpcs.Replace(m.Vpcs)
	n.Layouts.Replace(m.Vpcs)
	n.Subnets.Replace(m.Subnets)
	n.topology.Set(m)
}

// Topology returns the Model, and has r run again after any change but one to routes or routing policies.
func (n *Networks) Topology(r *memo.Reader) *network.Model { return n.topology.Get(r) }

// Peek returns the Model, for a Rule that follows its parts of it through the Tables.
func (n *Networks) Peek() *network.Model { return n.topology.Peek() }
