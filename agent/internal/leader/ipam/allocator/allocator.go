// Package allocator hands out addresses. It does no I/O: the leader fills an Allocator
// from the IP objects, and stores what the Allocator decides.
package allocator

import (
	"fmt"
	"net/netip"

	"github.com/weftnet/weft/internal/network"
)

// Allocator knows who holds which address. It is not safe for concurrent use.
type Allocator struct {
	records map[string]*network.Record
	subnets map[string]*subnetState
	// onNode counts a node's holders of an address across all VPCs.
	onNode map[nodeAddr]int
	// nodes names the owners of the nodes' own addresses, which may lie in an external Subnet.
	nodes map[netip.Addr]string
}

// subnetState is one Subnet's part of the Allocator.
type subnetState struct {
	addrs map[netip.Addr]*network.Record
	macs  map[string]*network.Record
	// last is the latest dynamic address, by family. Going on from it delays the reuse of freed ones.
	last map[bool]netip.Addr
}

type nodeAddr struct {
	node string
	addr netip.Addr
}

// New returns an empty Allocator.
func New() *Allocator {
	return &Allocator{records: map[string]*network.Record{}, subnets: map[string]*subnetState{}, onNode: map[nodeAddr]int{}}
}

func (a *Allocator) subnet(subnet string) *subnetState {
	state := a.subnets[subnet]
	if state == nil {
		state = &subnetState{addrs: map[netip.Addr]*network.Record{}, macs: map[string]*network.Record{}, last: map[bool]netip.Addr{}}
		a.subnets[subnet] = state
	}
	return state
}

// SetNodes keeps the nodes' own addresses from being given out in external Subnets.
func (a *Allocator) SetNodes(nodes map[netip.Addr]string) { a.nodes = nodes }

// nodeAt returns the node that has addr on the network of s, or "".
func (a *Allocator) nodeAt(s *network.Subnet, addr netip.Addr) string {
	if !s.External {
		return ""
	}
	return a.nodes[addr]
}

// Get returns the Record of that name, or nil.
func (a *Allocator) Get(name string) *network.Record { return a.records[name] }

// Occupied reports whether any address of a Subnet is held.
func (a *Allocator) Occupied(subnet string) bool {
	state := a.subnets[subnet]
	return state != nil && len(state.addrs) > 0
}

// Clash returns an error if a Record of another name has one of r's addresses, or its MAC.
func (a *Allocator) Clash(r *network.Record) error {
	state := a.subnet(r.Subnet)
	for _, addr := range r.Addrs() {
		if other := state.addrs[addr]; other != nil && other.Name != r.Name {
			return inUse(addr, other)
		}
	}
	if other := state.macs[string(r.MAC)]; other != nil && other.Name != r.Name {
		return inUse(r.MAC, other)
	}
	return nil
}

// Put enters r in place of any Record of its name. r must not change afterwards.
func (a *Allocator) Put(r *network.Record) error {
	if err := a.Clash(r); err != nil {
		return err
	}
	state := a.subnet(r.Subnet)
	a.Release(r.Name)
	a.records[r.Name], state.macs[string(r.MAC)] = r, r
	for _, addr := range r.Addrs() {
		state.addrs[addr] = r
		a.onNode[nodeAddr{r.Node, addr}]++
	}
	return nil
}

func inUse(what fmt.Stringer, holder *network.Record) error {
	return fmt.Errorf("%s is held by IP/%s in Subnet %q; ask for another, or delete its holder", what, holder.Name, holder.Subnet)
}

// Release frees the addresses of the Record of that name, if there is one.
func (a *Allocator) Release(name string) {
	r := a.records[name]
	if r == nil {
		return
	}
	state := a.subnets[r.Subnet]
	delete(a.records, name)
	delete(state.macs, string(r.MAC))
	for _, addr := range r.Addrs() {
		delete(state.addrs, addr)
		at := nodeAddr{r.Node, addr}
		a.onNode[at]--
		if a.onNode[at] == 0 {
			delete(a.onNode, at)
		}
	}
}

// Forget drops what is known of a Subnet that has gone, if none of its addresses is held.
func (a *Allocator) Forget(subnet string) {
	if !a.Occupied(subnet) {
		delete(a.subnets, subnet)
	}
}
