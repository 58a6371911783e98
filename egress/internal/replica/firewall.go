package replica

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/nft"
)

// Bits of a packet's mark.
const (
	// markInside is on whatever came from the VPC.
	markInside = 0x100
	// markSteered is on what the VPC's router sent to an egress IP, whose number is in the low byte.
	markSteered = 0x200
)

// Hosts are the cluster's own machines, which a tenant may neither pose as nor reach at Weft's ports.
type Hosts struct {
	Addrs []netip.Addr
	// Ports are TCP's.
	Ports []uint16
}

// firewall is all that the rules depend on. Which egress IPs are held is not part
// of it, so a takeover changes no rule.
type firewall struct {
	routers      []net.HardwareAddr
	routed       []netip.Prefix
	translations []plan.Translation
	// external holds each egress IP's addresses.
	external map[int][]netip.Addr
	// gatewayBFD admits the external gateway's BFD.
	gatewayBFD bool
	hosts      Hosts
	// network is the external one, where a node may have addresses that its Node does not list.
	network []netip.Prefix
	capped  bool
}

func firewallFor(p *plan.Plan) firewall {
	f := firewall{
		routers: []net.HardwareAddr{p.RouterMAC()}, routed: p.Routed, translations: p.Translations,
		external: map[int][]netip.Addr{}, gatewayBFD: p.Outside.BFD, network: p.Outside.Prefixes,
	}
	f.capped = p.Bandwidth.Any()
	if mac, err := net.ParseMAC(p.Inside.SubnetRouterMAC); err == nil {
		f.routers = append(f.routers, mac)
	}
	for _, egressIP := range p.EgressIPs {
		f.external[egressIP.Index] = egressIP.External
	}
	return f
}

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "weft"}

func (s *namespace) nftables() (*nftables.Conn, error) {
	// A transaction is one datagram, and a long list of prefixes outgrows the default buffer.
	const bufferSize = 4 << 20
	return nftables.New(nftables.WithNetNSFd(int(s.ns)), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return c.SetWriteBuffer(bufferSize)
	}))
}

func (s *namespace) hasFirewall() bool {
	conn, err := s.nftables()
	if err != nil {
		return false
	}
	_, err = conn.ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

// setFirewall replaces the rules in one transaction. Connections keep their translation.
func (s *namespace) setFirewall(f firewall) error {
	conn, err := s.nftables()
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	conn.AddTable(table) // so that there is one to delete
	conn.DelTable(table)
	conn.AddTable(table)
	b := ruleBuilder{conn: conn}
	err = b.addSets(f)
	if err == nil {
		b.classify(f)
		b.filter(f)
		b.capForwarded(f)
		b.translate(f)
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("load the nftables rules: %w", err)
	}
	return nil
}

type ruleBuilder struct {
	conn *nftables.Conn
	sets uint32
	// near holds the hosts and the external network.
	routed, hosts, near addressSet
}

// addressSet holds a match for each family.
type addressSet struct{ from, to []nft.Exprs }

func (b *ruleBuilder) addSets(f firewall) error {
	var hosts []netip.Prefix
	for _, addr := range f.hosts.Addrs {
		hosts = append(hosts, ipnet.Host(addr))
	}
	return errors.Join(
		b.addSet(&b.routed, "routed", f.routed),
		b.addSet(&b.hosts, "hosts", hosts),
		b.addSet(&b.near, "near", slices.Concat(hosts, f.network)))
}

func (b *ruleBuilder) addSet(matches *addressSet, name string, prefixes []netip.Prefix) error {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	all, err := builder.IPSet()
	if err != nil {
		return err
	}
	for _, family := range []nft.Family{nft.IPv4, nft.IPv6} {
		// Without an ID the library takes one from a counter that is not safe for concurrent use.
		b.sets++
		set := &nftables.Set{ID: b.sets, Table: table, Name: name + "-" + family.Name, KeyType: family.AddressType, Interval: true}
		if err := b.conn.AddSet(set, nil); err != nil {
			return err
		}
		// A netlink attribute holds at most 64 KiB.
		for elements := range slices.Chunk(intervals(all, family), 1000) {
			if err := b.conn.SetAddElements(set, elements); err != nil {
				return err
			}
		}
		matches.from = append(matches.from, family.FromSet(set))
		matches.to = append(matches.to, family.ToSet(set))
	}
	return nil
}

func intervals(set *netipx.IPSet, family nft.Family) (elements []nftables.SetElement) {
	for _, r := range set.Ranges() {
		if nft.FamilyOf(r.From()).Name != family.Name {
			continue
		}
		elements = append(elements, nftables.SetElement{Key: r.From().AsSlice()})
		if end := r.To().Next(); end.IsValid() {
			elements = append(elements, nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	return elements
}

// chain adds a base chain and returns a function that appends a rule to it.
func (b *ruleBuilder) chain(
	name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, policy nftables.ChainPolicy,
) func(...nft.Exprs) {
	chain := b.conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: &priority, Policy: &policy})
	return func(parts ...nft.Exprs) {
		b.conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: nft.All(parts...)})
	}
}

// classify marks packets from the VPC. A pod on the same Subnet can reach an
// egress IP's MAC directly, past the router's policies; such packets get no egress IP.
func (b *ruleBuilder) classify(f firewall) {
	rule := b.chain("classify", nftables.ChainTypeFilter, nftables.ChainHookPrerouting,
		*nftables.ChainPriorityMangle, nftables.ChainPolicyAccept)
	rule(arrivesOn(outsideLink), nft.SetMark(0), nft.Accept)
	rule(nft.SetMark(markInside))
	for egressIP := range f.external {
		for _, router := range f.routers {
			rule(arrivesOn(nextHopLink(egressIP)), nft.FromMAC(router), nft.SetMark(egressIPMark(egressIP)), nft.Accept)
		}
	}
}

func egressIPMark(egressIP int) uint32 { return markInside | markSteered | uint32(egressIP) }

func (b *ruleBuilder) filter(f firewall) {
	// Stray packets are dropped, not refused: a reset would end a connection
	// that this replica is about to adopt from a dead one.
	rule := b.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, 0, nftables.ChainPolicyAccept)
	rule(nft.Protocol(unix.IPPROTO_ICMP), nft.Accept)
	rule(nft.Protocol(unix.IPPROTO_ICMPV6), nft.Accept)
	if f.gatewayBFD {
		rule(nft.ToBFD, nft.Accept)
	}
	rule(arrivesOn(outsideLink), drop)
	rule(arrivesOn(watchLink), drop)

	rule = b.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, 0, nftables.ChainPolicyDrop)
	for _, port := range f.hosts.Ports {
		for _, near := range b.near.to {
			rule(nft.MarkHas(markSteered), nft.ToPort(unix.IPPROTO_TCP, port), near, drop)
		}
	}
	rule(nft.MarkHas(markSteered), nft.Accept)
	rule(arrivesOn(outsideLink), nft.StateIn(nft.Established|nft.Related), nft.Accept)
	for _, routed := range b.routed.to {
		rule(arrivesOn(outsideLink), routed, nft.Accept)
	}
}

func (b *ruleBuilder) translate(f firewall) {
	nat := b.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting,
		*nftables.ChainPriorityNATSource, nftables.ChainPolicyAccept)
	// Packets that conntrack finds invalid skip translation. The guard keeps their source from being seen outside.
	guard := b.chain("guard", nftables.ChainTypeFilter, nftables.ChainHookPostrouting,
		*nftables.ChainPriorityNATSource+100, nftables.ChainPolicyAccept)
	// A tenant can number its pods like the nodes, and so pass an untranslated packet off as a node's BGP or BFD.
	for _, host := range b.hosts.from {
		guard(nft.MarkHas(markSteered), host, drop)
	}
	// A tunnel may end at an address that no Node lists.
	guard(nft.MarkHas(markSteered), nft.ToGeneve, nft.WithoutSourceNAT, drop)
	guard(nft.MarkHas(markSteered), nft.ToGeneve, nft.StateIn(nft.Invalid), drop)
	for _, t := range f.translations {
		nat(nft.MarkHas(markSteered), nft.From(t.Source), nft.SourceNAT(t.To))
		guard(leavesBy(outsideLink), nft.From(t.Source), nft.StateIn(nft.Invalid), drop)
	}
	for _, routed := range b.routed.from {
		nat(routed, nft.Accept)
		guard(routed, nft.Accept)
	}
	for egressIP, addrs := range f.external {
		for _, addr := range addrs {
			nat(nft.MarkIs(egressIPMark(egressIP)), nft.FamilyOf(addr).Match(), nft.SourceNAT(addr))
			guard(nft.FromHost(addr), nft.Accept)
		}
	}
	guard(leavesBy(outsideLink), nft.MarkHas(markSteered), drop)
}

// drop counts, so that "nft list ruleset" shows which rule loses packets.
var drop = nft.All(nft.Count, nft.Drop)

func arrivesOn(link string) nft.Exprs { return nft.InputInterface(nft.Padded(link)) }
func leavesBy(link string) nft.Exprs  { return nft.OutputInterface(nft.Padded(link)) }
