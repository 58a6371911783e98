package nodegateway

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/nft"
	weftnetwork "github.com/weftnet/weft/internal/network"
)

const (
	genevePort      = 6081
	bgpPort         = 179
	bfdPort         = 3784
	multihopBFDPort = 4784
	// raftPortOffset gives a database's Raft port from its client port, as the chart and ovn-ctl set them.
	raftPortOffset = 2
)

// guardChain keeps pods from what trusts a node's address, which masquerading
// would lend them. It runs after destination NAT, so a Service is no way around it.
var guardChain = nft.Chain{
	Table: "weft-guard", Name: "prerouting",
	Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookPrerouting, Priority: *nftables.ChainPriorityFilter,
}

// inputChain keeps pods from Weft's own listeners, at any of the node's addresses.
var inputChain = nft.Chain{
	Table: "weft-ports", Name: "input",
	Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookInput, Priority: *nftables.ChainPriorityFilter,
}

// guardRules drops Geneve, which another node would take for any VPC's traffic, connections to
// OVN's databases, and the BGP and BFD that a router would take for the node's.
func guardRules(databases []netip.AddrPort, masqueraded []netip.Prefix) []nft.Rule {
	fromPods, drop := onGateway(expr.MetaKeyIIFNAME), nft.Do(&expr.Verdict{Kind: expr.VerdictDrop})
	rules := []nft.Rule{nft.NewRule("Geneve", fromPods, nft.ToPort(unix.IPPROTO_UDP, genevePort), drop)}
	for _, database := range databases {
		rules = append(rules, nft.NewRule("OVN "+database.String(),
			fromPods, nft.To(ipnet.Host(database.Addr())), nft.ToPort(unix.IPPROTO_TCP, database.Port()), drop))
	}
	for _, source := range masqueraded {
		from, name := nft.From(source), source.String()
		rules = append(rules,
			nft.NewRule("BGP from "+name, fromPods, from, nft.ToPort(unix.IPPROTO_TCP, bgpPort), drop),
			nft.NewRule("BFD from "+name, fromPods, from, nft.ToPort(unix.IPPROTO_UDP, bfdPort), drop),
			nft.NewRule("multihop BFD from "+name, fromPods, from, nft.ToPort(unix.IPPROTO_UDP, multihopBFDPort), drop))
	}
	return rules
}

func inputRules(want State) (rules []nft.Rule) {
	fromPods := onGateway(expr.MetaKeyIIFNAME)
	accept, drop := nft.Do(&expr.Verdict{Kind: expr.VerdictAccept}), nft.Do(&expr.Verdict{Kind: expr.VerdictDrop})
	for _, port := range want.OwnPorts {
		to := nft.ToPort(unix.IPPROTO_TCP, port)
		for _, client := range want.OwnPortClients {
			rules = append(rules, nft.NewRule(fmt.Sprint("port ", port, " for ", client), fromPods, nft.From(client), to, accept))
		}
		rules = append(rules, nft.NewRule(fmt.Sprint("port ", port), fromPods, to, drop))
	}
	return append(rules,
		nft.NewRule("BFD", fromPods, nft.ToPort(unix.IPPROTO_UDP, bfdPort), drop),
		nft.NewRule("multihop BFD", fromPods, nft.ToPort(unix.IPPROTO_UDP, multihopBFDPort), drop))
}

// relayChain closes another way to the node's address: a NodePort whose hand-written
// endpoint is a host, to which kube-proxy masquerades any client.
var relayChain = nft.Chain{
	Table: "weft-relay", Name: "forward",
	Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookForward, Priority: *nftables.ChainPriorityFilter,
}

func relayRules(want State) []nft.Rule {
	const destinationTranslated = 1 << 5 // IPS_DST_NAT
	none := make([]byte, 4)
	translated := []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, destinationTranslated), Xor: none},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: none},
		// A reply goes to whatever port the client chose.
		&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{0}},
	}
	drop := nft.Do(&expr.Verdict{Kind: expr.VerdictDrop})
	toPods := onGateway(expr.MetaKeyOIFNAME)
	rules := []nft.Rule{
		nft.NewRule("counter store", nft.ToPort(unix.IPPROTO_TCP, weftnetwork.CounterStorePort), toPods, translated, drop),
		nft.NewRule("to pods", toPods, nft.Do(&expr.Verdict{Kind: expr.VerdictAccept})),
	}
	for _, database := range want.Databases {
		rules = append(rules, nft.NewRule("OVN "+database.String(),
			nft.To(ipnet.Host(database.Addr())), nft.ToPort(unix.IPPROTO_TCP, database.Port()), translated, drop))
	}
	for _, port := range []uint16{genevePort, bfdPort, multihopBFDPort} {
		rules = append(rules, nft.NewRule(fmt.Sprint("UDP ", port), nft.ToPort(unix.IPPROTO_UDP, port), translated, drop))
	}
	for _, port := range append([]uint16{bgpPort}, want.OwnPorts...) {
		rules = append(rules, nft.NewRule(fmt.Sprint("TCP ", port), nft.ToPort(unix.IPPROTO_TCP, port), translated, drop))
	}
	return rules
}

// DatabaseEndpoints returns the client and Raft endpoints of remotes such as
// "tcp:192.0.2.1:6641,tcp:192.0.2.2:6641". It passes over unix sockets and host names.
func DatabaseEndpoints(remotes string) (endpoints []netip.AddrPort) {
	for remote := range strings.SplitSeq(remotes, ",") {
		_, address, _ := strings.Cut(strings.TrimSpace(remote), ":")
		if endpoint, err := netip.ParseAddrPort(address); err == nil {
			endpoints = append(endpoints, endpoint, netip.AddrPortFrom(endpoint.Addr(), endpoint.Port()+raftPortOffset))
		}
	}
	return endpoints
}
