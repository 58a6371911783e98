package egress

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// natGatewayRules are the rules of the VpcNatGateways.
type natGatewayRules struct {
	// all come oldest first.
	all  []*natRule
	ways waysBack
	fip  []ruleOf[*kubeovnv1.IptablesFIPRule]
	dnat []ruleOf[*kubeovnv1.IptablesDnatRule]
	snat []ruleOf[*kubeovnv1.IptablesSnatRule]
}

func resolveNatEIPs(model *network.Model, objects Objects, gateways []*gateway) (eips []*eip) {
	byName := map[string]*gateway{}
	for _, g := range gateways {
		byName[g.natObject.Name] = g
	}
	for _, object := range oldestFirst(objects.NatEIPs) {
		e, spec, status := newEIP("IptablesEIP", object), object.Spec, object.Status
		g, report := byName[spec.NatGwDp], e.report()
		subnet := usualNatSubnet
		if g != nil {
			subnet = natSubnetOf(g.natObject)
		}
		// The address is claimed whatever has become of the gateway, since it may be on someone's allow list.
		e.request(model, cmp.Or(spec.ExternalSubnet, subnet),
			addressFields{[2]string{"spec.v4ip", "spec.v6ip"}, [2]string{spec.V4IP, spec.V6IP}}, formerEIP(status.Conditions, status.IP))
		switch {
		case g == nil:
			report.Unresolved("spec.natGwDp", "GatewayNotFound",
				"VpcNatGateway %q does not exist; create it or correct the name", spec.NatGwDp)
		case e.subnet != nil && e.suits(g) && g.nat.hasRoomFor(object.Name, "spec.natGwDp", report):
			e.gateway, g.nat.eips[object.Name] = g, true
		}
		for _, f := range [][3]string{
			{"macAddress", spec.MACAddress, "the node that holds the gateway answers with its replica's MAC"},
			{"qosPolicy", spec.QoSPolicy, "traffic is not shaped"},
			{"namespace", spec.Namespace, "the gateway has no pod"},
		} {
			if f[1] != "" {
				report.Unsupported("spec."+f[0], "is not acted on: %s", f[2])
			}
		}
		eips = append(eips, e)
	}
	return eips
}

// suits reports whether the outside can find the address at g: on its network, or by BGP.
func (e *eip) suits(g *gateway) bool {
	own := g.external.subnet
	if own == nil {
		return true // the gateway says why it cannot run
	}
	sameLink := own.Object.Spec.Vlan == e.subnet.Object.Spec.Vlan && own.Object.Spec.Provider == e.subnet.Object.Spec.Provider
	lacks := func(prefix netip.Prefix) bool { return !ipnet.FirstOfFamily(own.Gateways(), prefix.Addr()).IsValid() }
	if (!sameLink && !e.announce) || slices.ContainsFunc(e.subnet.Prefixes(), lacks) {
		e.report().Invalid("spec.externalSubnet", "SubnetNotOnGateway",
			"%s is on Subnet %q; name that, or one of its families that is on the same network or announced by BGP", g.ref(), own.Name)
		return false
	}
	return true
}

// resolveNatGatewayRules gives the VpcNatGateways their addresses and their rules. grant is nil offline.
func resolveNatGatewayRules(objects Objects, eips []*eip, grant Grant) (rules natGatewayRules) {
	byName := map[string]*eip{}
	for _, e := range eips {
		e.receive(grant)
		byName[e.object.GetName()] = e
		if e.gateway != nil {
			e.gateway.nat.Extra = append(e.gateway.nat.Extra, e.addrs...)
		}
		// The speaker's routes must not go to the nodes' own neighbours while its settings are refused.
		if g := e.gateway; g != nil && e.announce && (g.nat.Speaker != nil || !g.natObject.Spec.BgpSpeaker.Enabled) {
			g.nat.Announced = append(g.nat.Announced, e.addrs...)
		}
	}
	all := &rules.all
	rules.fip = checkRules(all, "IptablesFIPRule", useFIP, objects.NatFips, func(n *natRule, object *kubeovnv1.IptablesFIPRule) {
		n.eip = object.Spec.EIP
		n.readInternalIP(object.Spec.InternalIP)
	})
	rules.dnat = checkRules(all, "IptablesDnatRule", useDNAT, objects.NatDnatRules, func(n *natRule, object *kubeovnv1.IptablesDnatRule) {
		n.eip, n.shared = object.Spec.EIP, object.Spec.Type == "share"
		n.readInternalIP(object.Spec.InternalIP)
		n.readPorts(object.Spec.DnatPorts)
		if !slices.Contains([]string{"", "exclusive", "share"}, object.Spec.Type) {
			n.report().Invalid("spec.type", "InvalidType", "%q is unknown; use exclusive or share", object.Spec.Type)
		}
	})
	rules.snat = checkRules(all, "IptablesSnatRule", useSNAT, objects.NatSnatRules, func(n *natRule, object *kubeovnv1.IptablesSnatRule) {
		n.eip = object.Spec.EIP
		n.readInternalCIDR(object.Spec.InternalCIDR)
	})
	for _, n := range rules.all {
		n.eipField = "spec.eip"
		switch e := byName[n.eip]; {
		case e == nil:
			n.report().Unresolved(n.eipField, "EipNotFound", "IptablesEIP %q does not exist; create it or correct the name", n.eip)
		case e.gateway == nil || e.gateway.vpc == nil:
			n.report().Unresolved(n.eipField, "EipNotReady", "IptablesEIP %q has no working gateway; see its conditions", n.eip)
		case !n.failed() && e.addrs != nil && n.addTo(e.gateway, e.addrs):
			e.uses[n.use] = true
		}
	}
	rules.ways = chooseWaysBack(rules.all)
	return rules
}

func (n *natRule) readInternalIP(text string) {
	n.insideField = "spec.internalIp"
	addrs, err := network.ParseAddrPair(text)
	if err != nil {
		n.report().Invalid(n.insideField, "InvalidAddress", "%v", err)
	}
	n.inside = ipnet.Hosts(addrs)
}

func (n *natRule) readInternalCIDR(text string) {
	const field = "spec.internalCIDR"
	if strings.Count(text, ",") >= maxSnatPrefixes {
		n.report().Invalid(field, "TooManyRules", "has more than %d prefixes; merge them", maxSnatPrefixes)
		return
	}
	for part := range strings.SplitSeq(text, ",") {
		prefix, err := network.ParsePrefix(strings.TrimSpace(part))
		if err != nil {
			n.report().Invalid(field, "InvalidCIDR", "%v", err)
		} else if !slices.Contains(n.inside, prefix.Masked()) {
			n.inside = append(n.inside, prefix.Masked())
		}
	}
}

// NatEIPStatuses returns the status that each IptablesEIP should have.
func (r *Round) NatEIPStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.IptablesEIP]) {
	for i, object := range oldestFirst(r.NatEIPs) {
		e, edited, waiting := r.natEIPs[i], object.DeepCopy(), ""
		if e.gateway != nil {
			waiting = r.awaited(e.gateway, object, object.Status.Conditions)
		}
		o, keepsFormer := r.eipOutcome(e, object.Status.Conditions, waiting, now)
		v4, v6 := byFamily(e.addrs, netip.Addr.Unmap)
		edited.Status = kubeovnv1.IptablesEIPStatus{
			Conditions: o.conditions, Ready: o.ready, IP: cmp.Or(v4, v6), V6IP: v6, NAT: e.describeUses(),
		}
		if keepsFormer {
			edited.Status.IP = object.Status.IP
		}
		verdicts = append(verdicts, Verdict[*kubeovnv1.IptablesEIP]{object, edited, o.problems})
	}
	return verdicts
}

// NatFipStatuses returns the status that each IptablesFIPRule should have.
func (r *Round) NatFipStatuses(now metav1.Time) []Verdict[*kubeovnv1.IptablesFIPRule] {
	return judgeRules(r.natRules.fip, func(n *natRule, edited *kubeovnv1.IptablesFIPRule) {
		status := &edited.Status
		status.IptablesRuleStatus, status.InternalIP = r.describeRule(n, status.Conditions, now), network.Join(ipnet.Addrs(n.inside))
	})
}

// NatDnatStatuses returns the status that each IptablesDnatRule should have.
func (r *Round) NatDnatStatuses(now metav1.Time) []Verdict[*kubeovnv1.IptablesDnatRule] {
	return judgeRules(r.natRules.dnat, func(n *natRule, edited *kubeovnv1.IptablesDnatRule) {
		status := &edited.Status
		status.IptablesRuleStatus, status.DnatPorts = r.describeRule(n, status.Conditions, now), n.describePorts()
		status.InternalIP = network.Join(ipnet.Addrs(n.inside))
	})
}

// NatSnatStatuses returns the status that each IptablesSnatRule should have.
func (r *Round) NatSnatStatuses(now metav1.Time) []Verdict[*kubeovnv1.IptablesSnatRule] {
	return judgeRules(r.natRules.snat, func(n *natRule, edited *kubeovnv1.IptablesSnatRule) {
		status := &edited.Status
		status.IptablesRuleStatus, status.InternalCIDR = r.describeRule(n, status.Conditions, now), network.Join(n.inside)
	})
}

func (r *Round) describeRule(n *natRule, current []kubeovnv1.Condition, now metav1.Time) kubeovnv1.IptablesRuleStatus {
	o := r.ruleOutcome(n, current, now)
	status := kubeovnv1.IptablesRuleStatus{Conditions: o.conditions, Ready: o.ready}
	status.V4IP, status.V6IP = byFamily(n.addrs, netip.Addr.Unmap)
	if n.gateway != nil {
		status.NatGwDp = n.gateway.natObject.Name
	}
	return status
}
