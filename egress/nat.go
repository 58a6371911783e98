package egress

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// maxSnatRules bounds the rules of one external port, because a connection's first packet is matched against each in turn.
const maxSnatRules = 256

// eip is a checked OvnEip.
type eip struct {
	object   *kubeovnv1.OvnEip
	problems problem.List
	addressRequest
	// port is the external port that answers for the address, if any does. own is true if it is that port's own.
	port *gateway
	own  bool
	// forNode is true for the type lsp: the address stays on the node that the OvnEip is named after.
	forNode bool
	mac     plan.MAC
	// addrs is known after Translate.
	addrs []netip.Addr
}

// snatRule is a checked OvnSnatRule.
type snatRule struct {
	object   *kubeovnv1.OvnSnatRule
	problems problem.List
	vpc      string
	sources  []netip.Prefix
	// port is set once the rule is in its plan, translating to addrs.
	port  *gateway
	addrs []netip.Addr
}

func (e *eip) report() problem.Reporter {
	return e.problems.For(problem.Ref{Kind: "OvnEip", Name: e.object.Name})
}

func (s *snatRule) report() problem.Reporter {
	return s.problems.For(problem.Ref{Kind: "OvnSnatRule", Name: s.object.Name})
}

func (e *eip) claimName() string {
	if e.own {
		return e.port.claimName(e.port.external, 0)
	}
	return "eip-" + plan.Tag(string(e.object.UID))
}

func resolveEIPs(model *network.Model, objects []*kubeovnv1.OvnEip, ports []*gateway) (eips []*eip) {
	for _, object := range oldestFirst(objects) {
		e := resolveEIP(model, object)
		for _, port := range ports {
			switch {
			case e.subnet != port.external.subnet:
			case e.forNode && port.link.BFD:
				// The node serves every such port, and the first one's replica has the address.
				e.port = cmp.Or(e.port, port)
				port.nodeEIPs[object.Name] = e
				port.nodes.terms = append(port.nodes.terms, namedNodes(object.Name))
			case !e.forNode && object.Name == portEIPName(port.vpc.Name, e.subnet.Name):
				e.port, e.own = port, true
				port.external.fixed = e.fixed
			}
		}
		eips = append(eips, e)
	}
	return eips
}

// resolveEIP leaves the Subnet nil unless an address should be claimed.
func resolveEIP(model *network.Model, object *kubeovnv1.OvnEip) *eip {
	e, spec := &eip{object: object}, object.Spec
	report, name := e.report(), cmp.Or(spec.ExternalSubnet, model.Config.UsualExternalSubnet())
	subnet := model.Subnets[name]
	if subnet == nil || subnet.Deleting() || !subnet.External {
		report.Unresolved("spec.externalSubnet", "ExternalSubnetNotFound",
			"there is no external Subnet %q; create it or correct the name", name)
		subnet = nil
	}
	var fixed []netip.Addr
	for i, text := range []string{spec.V4IP, spec.V6IP} {
		field := []string{"spec.v4Ip", "spec.v6Ip"}[i]
		switch addr, err := network.ParseAddr(text); {
		case text == "":
		case err != nil:
			report.Invalid(field, "InvalidAddress", "%v", err)
		case !network.SameFamily(addr, families[i]):
			report.Invalid(field, "InvalidAddress", "%s is of the other family; move it to the other field", addr)
		case subnet != nil:
			checkHostAddress(subnet, addr, field, report)
			fixed = append(fixed, addr)
		}
	}
	switch spec.Type {
	case "", "nat", "lrp":
	case "lsp":
		e.forNode = true
	default:
		report.Invalid("spec.type", "InvalidType", "%q is unknown; use nat, lrp or lsp", spec.Type)
	}
	if mac, err := net.ParseMAC(spec.MACAddress); err == nil && isUnicastEthernet(mac) {
		e.mac = plan.MAC(mac.String())
	} else if spec.MACAddress != "" {
		report.Invalid("spec.macAddress", "InvalidMAC",
			"%q is not a unicast Ethernet address; write one such as 02:00:00:00:00:01", spec.MACAddress)
	}
	if !slices.ContainsFunc(e.problems, problem.Problem.IsFault) {
		e.subnet = subnet
		if fixed != nil {
			e.fixed = [][]netip.Addr{fixed}
		}
	}
	return e
}

func isUnicastEthernet(mac net.HardwareAddr) bool {
	return len(mac) == 6 && mac[0]&1 == 0 && slices.Max(mac) > 0
}

// resolveSnatRule reads the sources. record looks up an IP object, and is nil offline.
func resolveSnatRule(model *network.Model, object *kubeovnv1.OvnSnatRule, record Grant) *snatRule {
	s, spec := &snatRule{object: object, vpc: object.Spec.Vpc}, object.Spec
	report := s.report()
	for i, text := range []string{spec.V4IPCIDR, spec.V6IPCIDR} {
		if prefix, err := network.ParsePrefix(text); err == nil {
			s.sources = append(s.sources, prefix.Masked())
		} else if text != "" {
			report.Invalid([]string{"spec.v4IpCidr", "spec.v6IpCidr"}[i], "InvalidCIDR", "%v", err)
		}
	}
	explicit := spec.V4IPCIDR+spec.V6IPCIDR != ""
	switch subnet := model.Subnets[spec.VpcSubnet]; {
	case explicit && spec.Vpc != "":
	case spec.VpcSubnet != "" && (subnet == nil || subnet.External):
		report.Unresolved("spec.vpcSubnet", "SubnetNotFound", "no Vpc has a Subnet %q; create it or correct the name", spec.VpcSubnet)
	case spec.VpcSubnet != "":
		s.vpc = subnet.Vpc
		if !explicit {
			s.sources = subnet.Prefixes()
		}
	case spec.IPName == "":
		report.Invalid("spec", "NoSources", "selects no traffic; set vpcSubnet, ipName, or vpc with v4IpCidr or v6IpCidr")
	case record != nil:
		ip, _ := record(spec.IPName)
		if ip == nil {
			report.Unresolved("spec.ipName", "IPNotFound", "there is no IP %q; a pod's is named POD.NAMESPACE", spec.IPName)
			break
		}
		s.vpc, s.sources = ip.Vpc, nil
		for _, addr := range ip.Addrs() {
			s.sources = append(s.sources, ipnet.Host(addr))
		}
	}
	return s
}

// findAddress returns the port that a rule acts on, and the name of the claim for its address.
func (s *snatRule) findAddress(eips []*eip, ports []*gateway) (port *gateway, claim string) {
	const field = "spec.ovnEip"
	name := s.object.Spec.OvnEip
	portOn := func(matches func(subnet string) bool) *gateway {
		for _, port := range ports {
			if port.vpc.Name == s.vpc && matches(port.link.Subnet.Name) {
				return port
			}
		}
		return nil
	}
	at := slices.IndexFunc(eips, func(e *eip) bool { return e.object.Name == name })
	if at < 0 {
		port = portOn(func(subnet string) bool { return name == portEIPName(s.vpc, subnet) })
		if port != nil {
			return port, port.claimName(port.external, 0)
		}
		s.report().Unresolved(field, "OvnEipNotFound", "OvnEip %q does not exist; create it or correct the name", name)
		return nil, ""
	}
	e := eips[at]
	if e.subnet == nil {
		s.report().Unresolved(field, "OvnEipNotReady", "OvnEip %q is refused; see its conditions", name)
		return nil, ""
	}
	port = portOn(func(subnet string) bool { return subnet == e.subnet.Name })
	switch {
	case e.forNode:
		s.report().Invalid(field, "OvnEipInUse", "OvnEip %q is a node's own, of type lsp; use one of type nat", name)
	case port == nil:
		s.report().Unresolved(field, "VpcNotExternal",
			"Vpc %q is not on Subnet %q; set its spec.enableExternal, and spec.extraExternalSubnets if need be",
			s.vpc, e.subnet.Name)
	case e.port != nil && e.port != port:
		s.report().Invalid(field, "OvnEipInUse", "OvnEip %q serves Vpc %q; use another", name, e.port.vpc.Name)
	default:
		e.port = port
		return port, e.claimName()
	}
	return nil, ""
}

// resolveSnatRules gives the external ports their translations. grant is nil offline.
func resolveSnatRules(model *network.Model, objects []*kubeovnv1.OvnSnatRule, eips []*eip, ports []*gateway, grant Grant) []*snatRule {
	var rules []*snatRule
	for _, object := range oldestFirst(objects) {
		s := resolveSnatRule(model, object, grant)
		rules = append(rules, s)
		if len(s.problems) > 0 || s.vpc == "" {
			continue
		}
		switch port, claim := s.findAddress(eips, ports); {
		case port == nil:
		case grant == nil:
			// Offline the address is unknown. Any address of the same families finds the conflicts and tests the limit.
			s.addTo(port, port.link.Subnet.Gateways())
		default:
			if record, _ := grant(claim); record != nil && record.Subnet == port.link.Subnet.Name {
				s.addTo(port, record.Addrs())
			}
		}
	}
	return rules
}

func (s *snatRule) addTo(port *gateway, addrs []netip.Addr) {
	var added []plan.Translation
	for _, source := range s.sources {
		if slices.ContainsFunc(port.translations, func(t plan.Translation) bool { return t.Source == source }) {
			s.report().Invalid("spec", "SourceConflict", "an older OvnSnatRule translates %s; remove one of the two", source)
			return
		}
		if addr := ipnet.FirstOfFamily(addrs, source.Addr()); addr.IsValid() {
			added = append(added, plan.Translation{Source: source, To: addr})
		}
	}
	switch {
	case len(added) == 0:
		s.report().Invalid("spec.ovnEip", "FamilyNotServed", "has no address in the family of %s; use another", network.Join(s.sources))
	case len(port.translations)+len(added) > maxSnatRules:
		s.report().Invalid("spec", "TooManyRules", "a Vpc translates at most %d prefixes on one external Subnet; merge rules", maxSnatRules)
	default:
		s.port, s.addrs = port, addrs
		port.translations = append(port.translations, added...)
		slices.SortStableFunc(port.translations, func(a, b plan.Translation) int { return cmp.Compare(b.Source.Bits(), a.Source.Bits()) })
	}
}

func (r *Round) translateNAT(grant Grant) {
	for _, e := range r.eips {
		if e.subnet == nil {
			continue
		}
		if record, err := grant(e.claimName()); err != nil {
			e.report().Unresolved("spec", "AddressUnavailable", "%v", err)
		} else if record != nil {
			e.addrs = record.Addrs()
		}
	}
	r.rules = resolveSnatRules(r.Model, r.SnatRules, r.eips, r.ports, grant)
	r.chooseMACs()
	for _, e := range r.eips {
		switch {
		case !e.forNode || e.subnet == nil:
		case !slices.ContainsFunc(r.Nodes, func(node *corev1.Node) bool { return node.Name == e.object.Name }):
			e.report().Unresolved("metadata.name", "NodeNotFound",
				"there is no node %q; name an OvnEip of type lsp after its node", e.object.Name)
		case e.port == nil:
			e.report().Warning("spec.type", "OnlyReserved",
				"the address is only reserved until a Vpc on Subnet %q sets spec.enableBfd", e.subnet.Name)
		}
	}
}

// chooseMACs gives each port the MAC that its own OvnEip asks for, or else the oldest of its others. All its addresses share it.
func (r *Round) chooseMACs() {
	isOwn := func(e *eip) bool { return e.own }
	movesWithPort := func(e *eip) bool { return !e.forNode }
	for _, asks := range []func(*eip) bool{isOwn, movesWithPort} {
		for _, e := range r.eips {
			if e.port != nil && asks(e) {
				e.port.mac = cmp.Or(e.port.mac, e.mac)
			}
		}
	}
	for _, e := range r.eips {
		if e.port == nil || e.port.mac == "" {
			continue
		}
		if e.mac != "" && (e.forNode || e.mac != e.port.mac) {
			e.report().Unsupported("spec.macAddress",
				"is not acted on: the holder of the port of Vpc %q answers for every address with %s; remove one of the two",
				e.port.vpc.Name, e.port.mac)
		}
		e.mac = e.port.mac
		if e.forNode {
			e.mac = ""
		}
	}
}

// EIPStatuses returns the status that each OvnEip should have.
func (r *Round) EIPStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.OvnEip]) {
	for _, e := range r.eips {
		edited, waiting := e.object.DeepCopy(), ""
		if e.addrs == nil {
			waiting = "waiting for an address"
		}
		conditions := kube.StampConditions(edited.Status.Conditions, readyUnless(e.problems, waiting), edited.Generation, now)
		edited.Status = kubeovnv1.OvnEipStatus{Conditions: conditions, Ready: conditions[0].Status == metav1.ConditionTrue}
		edited.Status.Type = cmp.Or(edited.Spec.Type, "nat")
		edited.Status.V4IP, edited.Status.V6IP = byFamily(e.addrs, netip.Addr.Unmap)
		edited.Status.MACAddress = string(e.mac)
		if slices.ContainsFunc(r.rules, func(s *snatRule) bool { return s.port != nil && s.object.Spec.OvnEip == edited.Name }) {
			edited.Status.NAT = "snat"
		}
		verdicts = append(verdicts, Verdict[*kubeovnv1.OvnEip]{e.object, edited, e.problems})
	}
	return verdicts
}

// SnatStatuses returns the status that each OvnSnatRule should have.
func (r *Round) SnatStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.OvnSnatRule]) {
	for _, s := range r.rules {
		edited, waiting := s.object.DeepCopy(), ""
		if s.port == nil {
			waiting = "waiting for the OvnEip's address"
		} else if !r.inForce(s.port) {
			waiting = "waiting for the Vpc's external port; see the Vpc's conditions"
		}
		conditions := kube.StampConditions(edited.Status.Conditions, readyUnless(s.problems, waiting), edited.Generation, now)
		edited.Status = kubeovnv1.OvnSnatRuleStatus{Conditions: conditions, Ready: conditions[0].Status == metav1.ConditionTrue, Vpc: s.vpc}
		edited.Status.V4Eip, edited.Status.V6Eip = byFamily(s.addrs, netip.Addr.Unmap)
		edited.Status.V4IPCIDR, edited.Status.V6IPCIDR = byFamily(s.sources, netip.Prefix.Addr)
		verdicts = append(verdicts, Verdict[*kubeovnv1.OvnSnatRule]{s.object, edited, s.problems})
	}
	return verdicts
}
