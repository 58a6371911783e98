// Package ipam hands out addresses. It does no I/O: the leader fills a Book
// from the IP objects, and stores what the Book decides.
package ipam

import (
	"fmt"
	"iter"
	"maps"
	"net/netip"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/network"
)

// Book knows who holds which address. It is not safe for concurrent use.
type Book struct {
	records map[string]*network.Record
	subnets map[string]*ledger
	// onNode counts a node's holders of an address across all VPCs.
	onNode map[nodeAddr]int
	// nodes names the owners of the nodes' own addresses, which may lie in an external Subnet.
	nodes map[netip.Addr]string
}

// ledger is one Subnet's part of the Book.
type ledger struct {
	addrs map[netip.Addr]*network.Record
	macs  map[string]*network.Record
	// last is the latest dynamic address, by family. Going on from it delays the reuse of freed ones.
	last map[bool]netip.Addr
	// used is built on demand, and dropped on a change.
	used *netipx.IPSet
}

type nodeAddr struct {
	node string
	addr netip.Addr
}

// NewBook returns an empty Book.
func NewBook() *Book {
	return &Book{records: map[string]*network.Record{}, subnets: map[string]*ledger{}, onNode: map[nodeAddr]int{}}
}

func (b *Book) ledger(subnet string) *ledger {
	l := b.subnets[subnet]
	if l == nil {
		l = &ledger{addrs: map[netip.Addr]*network.Record{}, macs: map[string]*network.Record{}, last: map[bool]netip.Addr{}}
		b.subnets[subnet] = l
	}
	return l
}

// SetNodes keeps the nodes' own addresses from being given out in external Subnets, and reports whether they changed.
func (b *Book) SetNodes(nodes map[netip.Addr]string) (changed bool) {
	changed, b.nodes = !maps.Equal(b.nodes, nodes), nodes
	return changed
}

// nodeAt returns the node that has addr on the network of s, or "".
func (b *Book) nodeAt(s *network.Subnet, addr netip.Addr) string {
	if !s.External {
		return ""
	}
	return b.nodes[addr]
}

// Get returns the Record of that name, or nil.
func (b *Book) Get(name string) *network.Record { return b.records[name] }

// All yields every Record, in no order.
func (b *Book) All() iter.Seq[*network.Record] { return maps.Values(b.records) }

// Occupied reports whether any address of a Subnet is held.
func (b *Book) Occupied(subnet string) bool {
	l := b.subnets[subnet]
	return l != nil && len(l.addrs) > 0
}

// Put enters r in place of any Record of its name. r must not change afterwards.
func (b *Book) Put(r *network.Record) error {
	l := b.ledger(r.Subnet)
	for _, addr := range r.Addrs() {
		if other := l.addrs[addr]; other != nil && other.Name != r.Name {
			return inUse(addr, other)
		}
	}
	if other := l.macs[string(r.MAC)]; other != nil && other.Name != r.Name {
		return inUse(r.MAC, other)
	}
	b.Release(r.Name)
	b.records[r.Name], l.macs[string(r.MAC)], l.used = r, r, nil
	for _, addr := range r.Addrs() {
		l.addrs[addr] = r
		b.onNode[nodeAddr{r.Node, addr}]++
	}
	return nil
}

func inUse(what fmt.Stringer, holder *network.Record) error {
	return fmt.Errorf("%s is held by IP/%s in Subnet %q; ask for another, or delete its holder", what, holder.Name, holder.Subnet)
}

// Release frees the addresses of the Record of that name, if there is one.
func (b *Book) Release(name string) {
	r := b.records[name]
	if r == nil {
		return
	}
	l := b.subnets[r.Subnet]
	delete(b.records, name)
	delete(l.macs, string(r.MAC))
	l.used = nil
	for _, addr := range r.Addrs() {
		delete(l.addrs, addr)
		at := nodeAddr{r.Node, addr}
		b.onNode[at]--
		if b.onNode[at] == 0 {
			delete(b.onNode, at)
		}
	}
}

// Prune forgets the empty Subnets that m lacks.
func (b *Book) Prune(m *network.Model) {
	maps.DeleteFunc(b.subnets, func(name string, l *ledger) bool { return len(l.addrs) == 0 && m.Subnets[name] == nil })
}
