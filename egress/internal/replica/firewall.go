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
	// markHairpin is on what the router sent to one of the replica's own external addresses. It goes back into the VPC.
	markHairpin = 0x400
)

var bothFamilies = []nft.Family{nft.IPv4, nft.IPv6}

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
	forwards     []plan.Forward
	rulesOnly    bool
	answerOnly   plan.AnswerOnly
	// public are the external addresses that rules may use. There are none without a rule.
	public []netip.Addr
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
		routers: []net.HardwareAddr{p.RouterMAC()}, routed: p.Routed, translations: p.Translations, forwards: p.Forwards,
		external: map[int][]netip.Addr{}, gatewayBFD: p.Outside.BFD, network: p.Outside.Prefixes, rulesOnly: p.RulesOnly,
	}
	f.capped, f.answerOnly = p.Bandwidth.Any(), p.AnswerOnly
	if mac, err := net.ParseMAC(p.Inside.SubnetRouterMAC); err == nil {
		f.routers = append(f.routers, mac)
	}
	for _, egressIP := range p.EgressIPs {
		f.external[egressIP.Index] = egressIP.External
		if len(p.RuleAddrs()) > 0 {
			f.public = p.OutsideAddrs(egressIP)
		}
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
		err = errors.Join(b.forwardInbound(f), b.translate(f))
	}
	if err == nil {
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
	// translated holds the translations' sources.
	public, translated addressSet
	// answering may open connections only to opened.
	answering, opened addressSet
}

// addressSet holds a match for each family.
type addressSet struct{ from, to []nft.Exprs }

func (b *ruleBuilder) addSets(f firewall) error {
	var translated []netip.Prefix
	for _, t := range f.translations {
		translated = append(translated, t.Source)
	}
	hosts := ipnet.Hosts(f.hosts.Addrs)
	return errors.Join(
		b.addSet(&b.public, "public", ipnet.Hosts(f.public)),
		b.addSet(&b.translated, "translated", translated),
		b.addSet(&b.answering, "answering", ipnet.Hosts(f.answerOnly.Sources)),
		b.addSet(&b.opened, "opened", f.answerOnly.Except),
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
	for _, family := range bothFamilies {
		set, err := b.add(nftables.Set{KeyType: family.AddressType, Interval: true}, name+"-"+family.Name, intervals(all, family))
		if err != nil {
			return err
		}
		matches.from = append(matches.from, family.FromSet(set))
		matches.to = append(matches.to, family.ToSet(set))
	}
	return nil
}

// add adds a set or a map.
func (b *ruleBuilder) add(set nftables.Set, name string, all []nftables.SetElement) (*nftables.Set, error) {
	// Without an ID the library takes one from a counter that is not safe for concurrent use.
	b.sets++
	set.ID, set.Table, set.Name = b.sets, table, name
	err := b.conn.AddSet(&set, nil)
	// A netlink attribute holds at most 64 KiB.
	for elements := range slices.Chunk(all, 500) {
		err = errors.Join(err, b.conn.SetAddElements(&set, elements))
	}
	return &set, err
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
			steered := nft.All(arrivesOn(nextHopLink(egressIP)), nft.FromMAC(router))
			if f.public != nil {
				for _, public := range b.public.to {
					rule(steered, public, nft.SetMark(egressIPMark(egressIP)|markHairpin), nft.Accept)
				}
			}
			rule(steered, nft.SetMark(egressIPMark(egressIP)), nft.Accept)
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
	rule(nft.MarkHas(markHairpin), drop)

	rule = b.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, 0, nftables.ChainPolicyDrop)
	for _, port := range f.hosts.Ports {
		for _, near := range b.near.to {
			rule(nft.MarkHas(markSteered), nft.ToPort(unix.IPPROTO_TCP, port), near, drop)
		}
	}
	b.guardForwards(f, rule)
	rule(nft.MarkHas(markSteered), nft.Accept)
	rule(arrivesOn(outsideLink), nft.StateIn(nft.Established|nft.Related), nft.Accept)
	rule(arrivesOn(outsideLink), nft.WithDestinationNAT, nft.Accept)
	for _, routed := range b.routed.to {
		rule(arrivesOn(outsideLink), routed, nft.Accept)
	}
}

func (b *ruleBuilder) translate(f firewall) error {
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
	if err := b.translateByRule(nat, f.translations); err != nil {
		return err
	}
	for _, translated := range b.translated.from {
		guard(leavesBy(outsideLink), nft.StateIn(nft.Invalid), translated, drop)
	}
	// A pod that calls a forwarded address must be translated, or the replies would pass the replica by.
	for egressIP, addrs := range f.external {
		for _, addr := range addrs {
			nat(nft.MarkIs(egressIPMark(egressIP)|markHairpin), nft.FamilyOf(addr).Match(), nft.SourceNAT(addr))
		}
	}
	for _, routed := range b.routed.from {
		nat(routed, nft.Accept)
		guard(routed, nft.Accept)
	}
	if f.rulesOnly {
		nat(nft.MarkHas(markSteered), drop)
	}
	for egressIP, addrs := range f.external {
		for _, addr := range addrs {
			nat(nft.MarkIs(egressIPMark(egressIP)), nft.FamilyOf(addr).Match(), nft.SourceNAT(addr))
			guard(nft.FromHost(addr), nft.Accept)
		}
	}
	for _, public := range b.public.from {
		guard(public, nft.Accept)
	}
	guard(leavesBy(outsideLink), nft.MarkHas(markSteered), drop)
	return nil
}

// translateByRule looks single addresses up in a map, and then tries each prefix.
func (b *ruleBuilder) translateByRule(nat func(...nft.Exprs), translations []plan.Translation) error {
	for _, family := range bothFamilies {
		var singles []nftables.SetElement
		for _, t := range translations {
			if t.Source.IsSingleIP() && nft.FamilyOf(t.To).Name == family.Name {
				singles = append(singles, nftables.SetElement{Key: t.Source.Addr().AsSlice(), Val: t.To.AsSlice()})
			}
		}
		m, err := b.add(family.AddressMap(), "sources-"+family.Name, singles)
		if err != nil {
			return err
		}
		nat(nft.MarkHas(markSteered), family.SourceNATByMap(m))
	}
	for _, t := range translations {
		if !t.Source.IsSingleIP() {
			nat(nft.MarkHas(markSteered), nft.From(t.Source), nft.SourceNAT(t.To))
		}
	}
	return nil
}

// drop counts, so that "nft list ruleset" shows which rule loses packets.
var drop = nft.All(nft.Count, nft.Drop)

func arrivesOn(link string) nft.Exprs { return nft.InputInterface(nft.Padded(link)) }
func leavesBy(link string) nft.Exprs  { return nft.OutputInterface(nft.Padded(link)) }
