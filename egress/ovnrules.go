package egress

import (
	"cmp"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// ovnRules are the rules of the Vpcs' external ports.
type ovnRules struct {
	// all come oldest first.
	all  []*natRule
	ways waysBack
	fip  []ruleOf[*kubeovnv1.OvnFip]
	dnat []ruleOf[*kubeovnv1.OvnDnatRule]
	snat []ruleOf[*kubeovnv1.OvnSnatRule]
}

// resolveOvnRules gives the external ports their rules. grant is nil offline.
func resolveOvnRules(model *network.Model, objects Objects, eips []*eip, ports []*gateway, grant Grant) (rules ovnRules) {
	byName := map[string]*eip{}
	for _, e := range eips {
		e.receive(grant)
		byName[e.object.GetName()] = e
	}
	rules.snat = checkRules(&rules.all, "OvnSnatRule", useSNAT, objects.SnatRules, func(n *natRule, object *kubeovnv1.OvnSnatRule) {
		n.eip = object.Spec.OvnEip
		n.readSources(model, object.Spec, grant)
	})
	rules.fip = checkRules(&rules.all, "OvnFip", useFIP, objects.Fips, func(n *natRule, object *kubeovnv1.OvnFip) {
		n.eip = object.Spec.OvnEip
		n.readTarget(object.Spec.OvnTarget, grant)
		if kind := object.Spec.Type; kind != "" && kind != "centralized" {
			n.report().Unsupported("spec.type", "%q is not acted on: the node that holds the Vpc's external port translates", kind)
		}
	})
	rules.dnat = checkRules(&rules.all, "OvnDnatRule", useDNAT, objects.DnatRules, func(n *natRule, object *kubeovnv1.OvnDnatRule) {
		n.eip = object.Spec.OvnEip
		n.readTarget(object.Spec.OvnTarget, grant)
		n.readPorts(object.Spec.DnatPorts)
	})
	for _, n := range rules.all {
		n.eipField = "spec.ovnEip"
		if n.failed() || n.inside == nil {
			continue
		}
		e := byName[n.eip]
		if e == nil {
			n.usePortAddress(ports, grant)
		} else if port := n.portFor(e, ports); port != nil && e.addrs != nil && n.addTo(port, e.addrs) {
			e.gateway, e.uses[n.use] = port, true
		}
	}
	rules.ways = chooseWaysBack(rules.all)
	return rules
}

func (n *natRule) readSources(model *network.Model, spec kubeovnv1.OvnSnatRuleSpec, grant Grant) {
	report := n.report()
	n.vpc = spec.Vpc
	for i, text := range []string{spec.V4IPCIDR, spec.V6IPCIDR} {
		if prefix, err := network.ParsePrefix(text); err == nil {
			n.inside = append(n.inside, prefix.Masked())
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
		n.vpc = subnet.Vpc
		if !explicit {
			n.inside = subnet.Prefixes()
		}
	case spec.IPName == "":
		report.Invalid("spec", "NoSources", "selects no traffic; set vpcSubnet, ipName, or vpc with v4IpCidr or v6IpCidr")
	default:
		n.vpc, n.inside = n.lookUp(spec.IPName, grant)
	}
}

func (n *natRule) readTarget(target kubeovnv1.OvnTarget, grant Grant) {
	report := n.report()
	n.vpc = target.Vpc
	n.inside = ipnet.Hosts(ovnAddressFields(target.V4IP, target.V6IP).parse(report, func(_ netip.Addr, field string) {
		n.insideField = cmp.Or(n.insideField, field)
	}))
	explicit := target.V4IP+target.V6IP != ""
	switch {
	case explicit && target.Vpc != "":
	case target.IPName == "":
		report.Invalid("spec", "NoTarget", "leads nowhere; set ipName, or vpc with v4Ip or v6Ip")
	case target.IPType == "vip":
		report.Unresolved("spec.ipType", "VipNotSupported", "Weft has no Vip kind; set vpc, and v4Ip or v6Ip")
	case target.IPType != "" && target.IPType != "ip":
		report.Invalid("spec.ipType", "InvalidType", "%q is unknown; use ip, or leave it out", target.IPType)
	default:
		vpc, addrs := n.lookUp(target.IPName, grant)
		if !explicit || addrs == nil {
			n.inside, n.insideField = addrs, "spec.ipName"
		}
		n.vpc = vpc
	}
}

// lookUp reads an IP object. Offline it finds nothing, and reports nothing.
func (n *natRule) lookUp(name string, grant Grant) (vpc string, addrs []netip.Prefix) {
	if grant == nil {
		return "", nil
	}
	ip, _ := grant(name)
	if ip == nil {
		n.report().Unresolved("spec.ipName", "IPNotFound", "there is no IP %q; a pod's is named POD.NAMESPACE", name)
		return "", nil
	}
	return ip.Vpc, ipnet.Hosts(ip.Addrs())
}

// usePortAddress serves a rule that names a port's own address, which needs no OvnEip.
func (n *natRule) usePortAddress(ports []*gateway, grant Grant) {
	for _, port := range ports {
		subnet := port.link.Subnet
		if port.vpc.Name != n.vpc || n.eip != portEIPName(n.vpc, subnet.Name) {
			continue
		}
		if grant == nil {
			n.addTo(port, standIns(n.eip, subnet))
		} else if record, _ := grant(port.claimName(port.external, 0)); record != nil && record.Subnet == subnet.Name {
			n.addTo(port, record.Addrs())
		}
		return
	}
	n.report().Unresolved(n.eipField, "OvnEipNotFound", "OvnEip %q does not exist; create it or correct the name", n.eip)
}

// portFor returns the port on which the rule can use an address, or nil.
func (n *natRule) portFor(e *eip, ports []*gateway) *gateway {
	report := n.report()
	if e.subnet == nil {
		report.Unresolved(n.eipField, "OvnEipNotReady", "OvnEip %q is refused; see its conditions", n.eip)
		return nil
	}
	at := slices.IndexFunc(ports, func(port *gateway) bool { return port.vpc.Name == n.vpc && port.link.Subnet.Name == e.subnet.Name })
	switch {
	case e.forNode:
		report.Invalid(n.eipField, "OvnEipInUse", "OvnEip %q is a node's own, of type lsp; use one of type nat", n.eip)
	case at < 0:
		report.Unresolved(n.eipField, "VpcNotExternal",
			"Vpc %q is not on Subnet %q; set its spec.enableExternal, and spec.extraExternalSubnets if need be", n.vpc, e.subnet.Name)
	case e.gateway != nil && e.gateway != ports[at]:
		report.Invalid(n.eipField, "OvnEipInUse", "OvnEip %q serves Vpc %q; use another", n.eip, e.gateway.vpc.Name)
	default:
		return ports[at]
	}
	return nil
}

// SnatStatuses returns the status that each OvnSnatRule should have.
func (r *Round) SnatStatuses(now metav1.Time) []Verdict[*kubeovnv1.OvnSnatRule] {
	return judgeRules(r.ovnRules.snat, func(n *natRule, edited *kubeovnv1.OvnSnatRule) {
		o := r.ruleOutcome(n, edited.Status.Conditions, now)
		edited.Status = kubeovnv1.OvnSnatRuleStatus{Conditions: o.conditions, Ready: o.ready, Vpc: n.vpc}
		edited.Status.V4Eip, edited.Status.V6Eip = byFamily(n.addrs, netip.Addr.Unmap)
		edited.Status.V4IPCIDR, edited.Status.V6IPCIDR = byFamily(n.inside, netip.Prefix.Addr)
	})
}

// FipStatuses returns the status that each OvnFip should have.
func (r *Round) FipStatuses(now metav1.Time) []Verdict[*kubeovnv1.OvnFip] {
	return judgeRules(r.ovnRules.fip, func(n *natRule, edited *kubeovnv1.OvnFip) {
		edited.Status = kubeovnv1.OvnFipStatus{OvnMapping: r.describeMapping(n, edited.Status.Conditions, now)}
		if n.gateway != nil {
			edited.Status.MACAddress = string(n.gateway.mac)
		}
	})
}

// DnatStatuses returns the status that each OvnDnatRule should have.
func (r *Round) DnatStatuses(now metav1.Time) []Verdict[*kubeovnv1.OvnDnatRule] {
	return judgeRules(r.ovnRules.dnat, func(n *natRule, edited *kubeovnv1.OvnDnatRule) {
		edited.Status = kubeovnv1.OvnDnatRuleStatus{
			OvnMapping: r.describeMapping(n, edited.Status.Conditions, now), DnatPorts: n.describePorts(), IPName: edited.Spec.IPName,
		}
	})
}

func (r *Round) describeMapping(n *natRule, current []kubeovnv1.Condition, now metav1.Time) kubeovnv1.OvnMapping {
	o := r.ruleOutcome(n, current, now)
	m := kubeovnv1.OvnMapping{Conditions: o.conditions, Ready: o.ready, Vpc: n.vpc}
	m.V4Eip, m.V6Eip = byFamily(n.addrs, netip.Addr.Unmap)
	m.V4IP, m.V6IP = byFamily(ipnet.Addrs(n.inside), netip.Addr.Unmap)
	return m
}
