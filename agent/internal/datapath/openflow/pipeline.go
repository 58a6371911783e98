package openflow

import "cmp"

// Everywhere stands for all switches and routers in a set of changed ones.
const Everywhere = 0

// Pipeline keeps the few rules that describe the logical network. The zero value is empty.
type Pipeline struct {
	rules map[string]rule
}

// Apply takes in updates, and returns the tunnel keys of the switches and routers whose rules changed.
func (p *Pipeline) Apply(updates []Update) map[uint32]bool {
	if p.rules == nil {
		p.rules = map[string]rule{}
	}
	changed := map[uint32]bool{}
	for _, u := range updates {
		if old, ok := p.rules[u.id]; ok {
			changed[old.scope()] = true
			delete(p.rules, u.id)
		}
		if !u.hairpin() {
			changed[u.scope()] = true
		}
		if !u.removed && (u.setsDatapath != 0 || u.perPacket != "") {
			p.rules[u.id] = u.rule
		}
	}
	return changed
}

// hairpin reports a rule for pods that reach themselves through a load balancer.
// Such flows are never cached, yet the rules apply everywhere and change with
// every Service. Should OVN renumber its tables, leases still end stale flows.
func (r rule) hairpin() bool {
	const firstTable, lastTable = 68, 70
	return firstTable <= r.table && r.table <= lastTable
}

// scope is the switch or router whose packets the rule can affect, or Everywhere.
func (r rule) scope() uint32 {
	if r.inPort != 0 {
		return cmp.Or(r.datapath, r.setsDatapath)
	}
	return r.datapath
}

// Binding is an OpenFlow port's place in the logical network, by tunnel keys.
type Binding struct{ Switch, Port uint32 }

// Network is the logical network as one chassis has it.
type Network struct {
	// Bindings is by OpenFlow port number.
	Bindings map[int]Binding

	links     map[uint32][]uint32
	perPacket map[uint32]string
}

// Network derives the network from the rules as they are now.
func (p *Pipeline) Network() Network {
	n := Network{Bindings: map[int]Binding{}, links: map[uint32][]uint32{}, perPacket: map[uint32]string{}}
	for _, r := range p.rules {
		if r.perPacket != "" {
			n.perPacket[r.scope()] = max(n.perPacket[r.scope()], r.perPacket)
		}
		switch {
		case r.setsDatapath == 0:
		case r.datapath != 0:
			n.links[r.datapath] = append(n.links[r.datapath], r.setsDatapath)
		case r.inPort != 0 && r.setsPort != 0 && !r.tagged:
			n.Bindings[int(r.inPort)] = Binding{r.setsDatapath, r.setsPort}
		}
	}
	return n
}

// PerPacket names what keeps all of a switch's flows from being cached: something
// that a rule of the switch or of its router reads in each packet. It is empty if nothing does.
func (n Network) PerPacket(logicalSwitch uint32) string {
	name := cmp.Or(n.perPacket[logicalSwitch], n.perPacket[Everywhere])
	for _, router := range n.links[logicalSwitch] {
		name = max(name, n.perPacket[router])
	}
	return name
}

// maxLinks spans a switch, its router, a peer's router and a switch of that.
// Two VPCs that only share a peer may have the same addresses, and lie beyond.
const maxLinks = 3

// Reach returns the switches and routers that a cached flow from a switch may
// cross, each with the number of links to it. The switch itself has 0.
func (n Network) Reach(logicalSwitch uint32) map[uint32]int {
	reach := map[uint32]int{logicalSwitch: 0}
	frontier := []uint32{logicalSwitch}
	for links := 1; links <= maxLinks; links++ {
		var next []uint32
		for _, from := range frontier {
			if n.perPacket[from] != "" {
				continue
			}
			for _, to := range n.links[from] {
				if _, seen := reach[to]; !seen {
					reach[to] = links
					next = append(next, to)
				}
			}
		}
		frontier = next
	}
	return reach
}

// Cacheable reports whether none of a switch's or router's own rules reads something in each packet.
func (n Network) Cacheable(datapath uint32) bool { return n.perPacket[datapath] == "" }
