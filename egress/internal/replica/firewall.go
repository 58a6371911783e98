package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
)

// Bits of a packet's mark.
const (
	// markInside is on whatever came from the VPC.
	markInside = 0x100
	// markSteered is on what the VPC's router sent to an egress IP, whose number is in the low byte.
	markSteered = 0x200
)

const (
	genevePort = 6081
	bfdPort    = 3784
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
}

func firewallFor(p *plan.Plan) firewall {
	f := firewall{
		routers: []net.HardwareAddr{p.RouterMAC()}, routed: p.Routed, translations: p.Translations,
		external: map[int][]netip.Addr{}, gatewayBFD: p.Outside.BFD, network: p.Outside.Prefixes,
	}
	if mac, err := net.ParseMAC(p.Inside.SubnetRouterMAC); err == nil {
		f.routers = append(f.routers, mac)
	}
	for _, egressIP := range p.EgressIPs {
		f.external[egressIP.Index] = egressIP.External
	}
	return f
}

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "weft"}

func (s *space) nftables() (*nftables.Conn, error) {
	// A transaction is one datagram, and a long list of prefixes outgrows the default buffer.
	const bufferSize = 4 << 20
	return nftables.New(nftables.WithNetNSFd(int(s.ns)), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return c.SetWriteBuffer(bufferSize)
	}))
}

func (s *space) hasFirewall() bool {
	conn, err := s.nftables()
	if err != nil {
		return false
	}
	_, err = conn.ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

// setFirewall replaces the rules in one transaction. Connections keep their translation.
func (s *space) setFirewall(f firewall) error {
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
type addressSet struct{ from, to [][]expr.Any }

func (b *ruleBuilder) addSets(f firewall) error {
	var hosts []netip.Prefix
	for _, addr := range f.hosts.Addrs {
		hosts = append(hosts, ipnet.Host(addr))
	}
	return errors.Join(b.addSet(&b.routed, "routed", f.routed), b.addSet(&b.hosts, "hosts", hosts), b.addSet(&b.near, "near", slices.Concat(hosts, f.network)))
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
	for _, family := range []ipFamily{ipv4, ipv6} {
		// Without an ID the library takes one from a counter that is not safe for concurrent use.
		b.sets++
		set := &nftables.Set{ID: b.sets, Table: table, Name: name + "-" + family.name, KeyType: family.keyType, Interval: true}
		if err := b.conn.AddSet(set, nil); err != nil {
			return err
		}
		// A netlink attribute holds at most 64 KiB.
		for elements := range slices.Chunk(intervals(all, family), 1000) {
			if err := b.conn.SetAddElements(set, elements); err != nil {
				return err
			}
		}
		lookup := []expr.Any{&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID}}
		matches.from = append(matches.from, slices.Concat(family.loadSource(), lookup))
		matches.to = append(matches.to, slices.Concat(family.loadDestination(), lookup))
	}
	return nil
}

func intervals(set *netipx.IPSet, family ipFamily) (elements []nftables.SetElement) {
	for _, r := range set.Ranges() {
		if ipFamilyOf(r.From()).name != family.name {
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
func (b *ruleBuilder) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, policy nftables.ChainPolicy) func(...[]expr.Any) {
	chain := b.conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: &priority, Policy: &policy})
	return func(parts ...[]expr.Any) {
		b.conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
}

// classify marks packets from the VPC. A pod on the same Subnet can reach a
// egress IP's MAC directly, past the router's policies; such packets get no egress IP.
func (b *ruleBuilder) classify(f firewall) {
	rule := b.chain("classify", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, *nftables.ChainPriorityMangle, nftables.ChainPolicyAccept)
	rule(device(expr.MetaKeyIIFNAME, outsideLink), setMark(0), accept)
	rule(setMark(markInside))
	for egressIP := range f.external {
		for _, router := range f.routers {
			rule(device(expr.MetaKeyIIFNAME, nextHopLink(egressIP)), fromMAC(router), setMark(egressIPMark(egressIP)), accept)
		}
	}
}

func egressIPMark(egressIP int) uint32 { return markInside | markSteered | uint32(egressIP) }

func (b *ruleBuilder) filter(f firewall) {
	// Stray packets are dropped, not refused: a reset would end a connection
	// that this replica is about to adopt from a dead one.
	rule := b.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, 0, nftables.ChainPolicyAccept)
	rule(metaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMP), accept)
	rule(metaIs(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMPV6), accept)
	if f.gatewayBFD {
		rule(toPort(unix.IPPROTO_UDP, bfdPort), accept)
	}
	rule(device(expr.MetaKeyIIFNAME, outsideLink), drop)
	rule(device(expr.MetaKeyIIFNAME, watchLink), drop)

	rule = b.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, 0, nftables.ChainPolicyDrop)
	for _, port := range f.hosts.Ports {
		for _, near := range b.near.to {
			rule(markHas(markSteered), toPort(unix.IPPROTO_TCP, port), near, drop)
		}
	}
	rule(markHas(markSteered), accept)
	rule(device(expr.MetaKeyIIFNAME, outsideLink), isReply(), accept)
	for _, routed := range b.routed.to {
		rule(device(expr.MetaKeyIIFNAME, outsideLink), routed, accept)
	}
}

func (b *ruleBuilder) translate(f firewall) {
	nat := b.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource, nftables.ChainPolicyAccept)
	// Packets that conntrack finds invalid skip translation. The guard keeps their source from being seen outside.
	guard := b.chain("guard", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource+100, nftables.ChainPolicyAccept)
	// A tenant can number its pods like the nodes, and so pass an untranslated packet off as a node's BGP or BFD.
	for _, host := range b.hosts.from {
		guard(markHas(markSteered), host, drop)
	}
	// A tunnel may end at an address that no Node lists.
	guard(markHas(markSteered), toPort(unix.IPPROTO_UDP, genevePort), isUntranslated(), drop)
	guard(markHas(markSteered), toPort(unix.IPPROTO_UDP, genevePort), isInvalid(), drop)
	for _, t := range f.translations {
		nat(markHas(markSteered), fromPrefix(t.Source), translateTo(t.To))
		guard(device(expr.MetaKeyOIFNAME, outsideLink), fromPrefix(t.Source), isInvalid(), drop)
	}
	for _, routed := range b.routed.from {
		nat(routed, accept)
		guard(routed, accept)
	}
	for egressIP, addrs := range f.external {
		for _, addr := range addrs {
			family := ipFamilyOf(addr)
			nat(metaIs(expr.MetaKeyMARK, native32(egressIPMark(egressIP))...), family.match(), translateTo(addr))
			guard(family.loadSource(), equals(addr.AsSlice()), accept)
		}
	}
	guard(device(expr.MetaKeyOIFNAME, outsideLink), markHas(markSteered), drop)
}

func native32(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
