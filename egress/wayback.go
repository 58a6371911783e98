package egress

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// The router keeps no state, so what one port of a pod sends can have its way back to only one gateway.

// sender is where a rule's replies come from. With no protocol it is the whole address.
type sender struct {
	vpc      string
	addr     netip.Addr
	protocol plan.Protocol
	port     uint16
}

func (s sender) whole() sender { return sender{vpc: s.vpc, addr: s.addr} }

// senders is empty unless the rule forwards.
func (n *natRule) senders() (all []sender) {
	for _, addr := range ipnet.Addrs(n.inside) {
		if n.gateway != nil && n.use != useSNAT && ipnet.FirstOfFamily(n.addrs, addr).IsValid() {
			all = append(all, sender{n.gateway.vpc.Name, addr, n.protocol, n.internalPort})
		}
	}
	return all
}

// waysBack has the rules that got their way back, oldest first, by the whole address of their target.
type waysBack map[sender][]*natRule

// chooseWaysBack takes rules oldest first, so that a new one never takes the replies of an older one at another gateway.
func chooseWaysBack(rules []*natRule) waysBack {
	ways := waysBack{}
	for _, n := range rules {
		for _, s := range n.senders() {
			older, t := ways[s.whole()], n.gateway.nat
			if slices.ContainsFunc(older, func(o *natRule) bool { return o.use == useFIP || o.sharesPort(n) }) {
				continue
			}
			// A fragment has no port to tell two gateways apart by.
			if len(older) == 0 && n.use == useDNAT {
				t.portless = append(t.portless, s.addr)
			}
			ways[s.whole()], t.senders = append(older, n), append(t.senders, s)
		}
	}
	return ways
}

func (n *natRule) sharesPort(other *natRule) bool {
	return n.protocol == other.protocol && n.internalPort == other.internalPort
}

// rival returns a rule of another gateway that takes some or all of what s sends for n.
func (ways waysBack) rival(n *natRule, s sender) *natRule {
	for _, o := range ways[s.whole()] {
		switch takesAll := o.use == useFIP || o.sharesPort(n); {
		case o.gateway != n.gateway && (takesAll || n.use == useFIP):
			return o
		case takesAll:
			return nil
		}
	}
	return nil
}

// warnOfRivals finds what takes the rule's replies another way. ports and nat are the external ports' and the VpcNatGateways'.
func (n *natRule) warnOfRivals(gateways []*gateway, ports, nat waysBack) {
	n.rivalry = nil
	report, senders := n.rivalry.For(n.ref()), n.senders()
	for _, g := range gateways {
		captured := func(s sender) bool {
			return g.vpc != nil && g.vpc.Name == s.vpc && ipnet.Covers(g.sources.captured, s.addr)
		}
		if slices.ContainsFunc(senders, captured) {
			report.Warning(n.insideField, "RepliesCaptured",
				"%s selects this address and takes its replies, so connections from outside fail; narrow that gateway", g.ref())
		}
	}
	for _, s := range senders {
		rival := ports.rival(n, s)
		if rival == nil && n.gateway.natObject != nil {
			rival = nat.rival(n, s)
		}
		if rival != nil {
			report.Warning(n.insideField, "WayBackTaken",
				"%s forwards to %s through another gateway or port, and gets the replies that have no route; put both rules on one",
				rival.ref(), s.addr)
			return
		}
	}
}

// CompareWith follows Translate, and warns the round's rules of what other rounds take from them. roundOf
// returns the round of a Vpc's gateways or of its external ports, or nil if there is none.
func (r *Round) CompareWith(roundOf func(vpc string, ports bool) *Round) {
	for _, n := range slices.Concat(r.ovnRules.all, r.natRules.all) {
		if n.gateway == nil {
			continue
		}
		gateways, ports := r, r
		if n.gateway.natObject == nil {
			gateways = roundOf(n.gateway.vpc.Name, false)
		} else {
			ports = roundOf(n.gateway.vpc.Name, true)
		}
		none := &Round{}
		n.warnOfRivals(cmp.Or(gateways, none).gateways, cmp.Or(ports, none).ovnRules.ways, r.natRules.ways)
	}
}

// answerOnly finds the targets of forwarded ports that neither a floating address, a default route, a route by source
// nor the gateway's own list leads to g. A reroute to g may match any packet, so with one there are none.
func (g *gateway) answerOnly(p *plan.Plan) (only plan.AnswerOnly) {
	hops := slices.Concat(p.Inside.LAN, p.Inside.Hops.NextHops(0))
	leadsHere := func(hop netip.Addr) bool { return slices.Contains(hops, hop) }
	var targets, except netipx.IPSetBuilder
	for _, f := range p.Forwards {
		targets.Add(f.To)
	}
	for _, t := range g.nat.floating {
		targets.RemovePrefix(t.Source)
	}
	for _, prefix := range g.sources.captured {
		targets.RemovePrefix(prefix)
	}
	for _, policy := range g.vpc.Policies {
		if slices.ContainsFunc(policy.NextHops, leadsHere) {
			targets.RemovePrefix(ipnet.Default(policy.NextHops[0]))
		}
	}
	tables := byRouteTable(g.vpc, network.Build(&targets).Prefixes())
	for _, route := range g.vpc.Routes {
		switch sources := tables[route.Table]; {
		case len(sources) == 0 || !leadsHere(route.NextHop):
		case route.Source || ipnet.IsDefaultRoute(route.Prefix):
			for _, prefix := range sources {
				if route.Prefix.Bits() > prefix.Bits() && prefix.Overlaps(route.Prefix) {
					targets.RemovePrefix(route.Prefix)
				} else if prefix.Overlaps(route.Prefix) {
					targets.RemovePrefix(prefix)
				}
			}
		default:
			except.AddPrefix(route.Prefix)
		}
	}
	left := network.Build(&targets)
	for _, f := range p.Forwards {
		if left.Contains(f.To) && !slices.Contains(only.Sources, f.To) {
			only.Sources = append(only.Sources, f.To)
		}
	}
	if only.Sources != nil {
		only.Except = network.Build(&except).Prefixes()
	}
	return only
}
