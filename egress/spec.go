package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

const (
	maxEgressIPs = 10
	// Limits of the timers. BFD's multiplier is one byte.
	minIntervalMillis = 10
	maxIntervalMillis = 3_600_000
	maxMultiplier     = 255
)

// defaultTimers fail a gateway over in under 400 ms.
var defaultTimers = plan.Timers{MinRXMillis: 100, MinTXMillis: 100, Multiplier: 3}

// Objects is a snapshot of the gateways and of what they refer to, beyond the network.Model.
type Objects struct {
	Gateways         []*kubeovnv1.VpcEgressGateway
	Attachments      []*nadv1.NetworkAttachmentDefinition
	ProviderNetworks []*kubeovnv1.ProviderNetwork
	Vlans            []*kubeovnv1.Vlan
	EIPs             []*kubeovnv1.OvnEip
	SnatRules        []*kubeovnv1.OvnSnatRule
	Fips             []*kubeovnv1.OvnFip
	DnatRules        []*kubeovnv1.OvnDnatRule
	BgpConfs         []*kubeovnv1.BgpConf
	NatGateways      []*kubeovnv1.VpcNatGateway
	NatEIPs          []*kubeovnv1.IptablesEIP
	NatFips          []*kubeovnv1.IptablesFIPRule
	NatDnatRules     []*kubeovnv1.IptablesDnatRule
	NatSnatRules     []*kubeovnv1.IptablesSnatRule
	// Namespace looks one up, for the gateways that are confined: those with LabelConfined, or with ConfineAll every one.
	Namespace  func(name string) network.Namespace
	ConfineAll bool
	// Unguarded means that AdmissionPolicy is not in force.
	Unguarded bool
}

// Check returns what is wrong with the objects, leaving out what depends on nodes and pods.
func Check(model *network.Model, objects Objects) problem.List {
	var problems problem.List
	var gateways []*gateway
	for _, object := range oldestFirst(objects.Gateways) {
		g := resolve(model, objects, object, object.Spec)
		gateways = append(gateways, g)
	}
	limitShares(gateways)
	shareOutSources(gateways, nil)
	ports, natGateways := resolveExternalPorts(model, objects), resolveNatGateways(model, objects)
	for _, g := range slices.Concat(gateways, ports, natGateways) {
		problems = append(problems, g.problems...)
	}
	eips, natEIPs := resolveOvnEips(model, objects.EIPs, ports), resolveNatEIPs(model, objects, natGateways)
	for _, e := range slices.Concat(eips, natEIPs) {
		problems = append(problems, e.problems...)
	}
	ovn, nat := resolveOvnRules(model, objects, eips, ports, nil), resolveNatGatewayRules(objects, natEIPs, nil)
	for _, rule := range slices.Concat(ovn.all, nat.all) {
		rule.warnOfRivals(gateways, ovn.ways, nat.ways)
		problems = append(problems, rule.allProblems()...)
	}
	for _, provider := range objects.ProviderNetworks {
		problems = append(problems, checkProviderNetwork(provider)...)
	}
	for _, vlan := range objects.Vlans {
		problems = append(problems, checkVlan(vlan, objects)...)
	}
	return problems
}

// oldestFirst leaves out the objects that are being deleted.
func oldestFirst[T metav1.Object](objects []T) []T {
	living := slices.DeleteFunc(slices.Clone(objects), func(object T) bool { return object.GetDeletionTimestamp() != nil })
	slices.SortFunc(living, objectmeta.OldestFirst)
	return living
}

// gateway is a checked VpcEgressGateway.
type gateway struct {
	object *kubeovnv1.VpcEgressGateway
	// spec is the object's, or the last good one while an edit is refused.
	spec     kubeovnv1.VpcEgressGatewaySpec
	problems problem.List

	// vpc is nil if it does not exist.
	vpc *network.Vpc
	// confined gateways have only the VPC and the pods of their own namespace.
	confined bool
	// blocked means that no replica can run. The sources are captured all the same, and dropped.
	blocked bool

	// ipCount is how many egress IPs the gateway should have: spec.replicas.
	ipCount            int
	internal, external addressRequest
	// retiring are the egress IPs past ipCount that stay for their connections.
	retiring []plan.EgressIP
	// via has a Subnet only if the gateway uses BGP.
	via     addressRequest
	uplinks uplinks
	sources sources
	nodes   nodeRules
	timers  plan.Timers
	bfdPort []netip.Addr

	bandwidth bitrate.Caps

	// shortage explains an egress IP that has no home, once the gateway has been placed.
	shortage string

	// link is set where this is a Vpc's external port. Its object is then made up, and its spec empty.
	link *network.ExternalLink
	mac  plan.MAC
	// nodeEIPs holds the OvnEips of type lsp, by node.
	nodeEIPs map[string]*eip

	// natObject is set where this is a VpcNatGateway, with object made up. nat has its rules, or an external port's.
	natObject *kubeovnv1.VpcNatGateway
	nat       *natTable

	// central is set where this is a centralized Subnet's gateway, whose object is likewise made up.
	central *network.Subnet
}

// syntheticGateway stands in for the object of a gateway that a Vpc or a Subnet asks for.
func syntheticGateway(name, uid string) *kubeovnv1.VpcEgressGateway {
	return &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uid)}}
}

// addressRequest says where one kind of a gateway's addresses comes from: a Subnet, and in it a fixed list or a pool.
type addressRequest struct {
	// name is "internal" or "external", as the spec's fields begin, or "via".
	name   string
	subnet *network.Subnet
	fixed  [][]netip.Addr
	pool   string
	// refused is true if the addresses asked for have a fault.
	refused bool
	// inherited is true while addresses that Kube-OVN gave out are yet to be claimed again.
	inherited bool
}

func (g *gateway) ref() problem.Ref {
	if g.link != nil {
		return problem.Ref{Kind: "Vpc", Name: g.vpc.Name}
	}
	if g.natObject != nil {
		return problem.Ref{Kind: plan.KindNatGateway, Name: g.natObject.Name}
	}
	if g.central != nil {
		return problem.Ref{Kind: "Subnet", Name: g.central.Name}
	}
	return problem.Ref{Kind: store.GatewayKind, Namespace: g.object.Namespace, Name: g.object.Name}
}

func (g *gateway) report() problem.Reporter { return g.problems.For(g.ref()) }

func (g *gateway) failed() bool { return slices.ContainsFunc(g.problems, problem.Problem.IsFault) }

func resolve(model *network.Model, objects Objects, object *kubeovnv1.VpcEgressGateway, spec kubeovnv1.VpcEgressGatewaySpec) *gateway {
	g := &gateway{object: object, spec: spec, ipCount: 1}
	g.confined = objects.ConfineAll || g.labelled()
	report := g.report()
	vpc := cmp.Or(spec.Vpc, network.DefaultVpc)
	g.vpc = model.Vpcs[vpc]
	if g.vpc == nil {
		report.Unresolved("spec.vpc", "VpcNotFound", "Vpc %q does not exist; create it or correct the name", vpc)
	}
	if spec.Replicas != nil {
		g.ipCount = int(*spec.Replicas)
	}
	if g.ipCount < 0 || g.ipCount > maxEgressIPs {
		report.Invalid("spec.replicas", "InvalidReplicas", "%d is outside 0 to %d", g.ipCount, maxEgressIPs)
	}
	g.internal = addressRequest{name: "internal", subnet: g.internalSubnet(model, objects), pool: spec.InternalIPPool}
	g.external = addressRequest{name: "external", subnet: g.externalSubnet(model), pool: spec.ExternalIPPool}
	if g.confined {
		g.confineSubnets(model, objects.Namespace(object.Namespace))
	}
	g.resolveAddresses(model, &g.internal, spec.InternalIPs)
	g.resolveAddresses(model, &g.external, spec.ExternalIPs)
	if g.labelled() {
		g.confineAddresses(model, &g.internal)
		g.confineAddresses(model, &g.external)
	}
	if g.external.subnet != nil {
		g.uplinks = resolveUplinks(objects, g.external.subnet, "spec.externalSubnet", report)
	}
	g.nodes = resolveNodeRules(spec, report)
	g.resolveBandwidth()
	g.blocked = g.failed()

	// A fault in the remaining fields disables only the entry that has it, and the replicas still run.
	g.sources = resolveSources(model, g.vpc, spec, report)
	if g.confined {
		g.confineSources(model)
	}
	if g.labelled() {
		g.confineBGP(objects)
	}
	g.resolveBFD()
	g.resolveBGP(objects)
	if !slices.Contains([]string{"", kubeovnv1.TrafficPolicyCluster, kubeovnv1.TrafficPolicyLocal}, spec.TrafficPolicy) {
		report.Invalid("spec.trafficPolicy", "InvalidTrafficPolicy", "%q is unknown; use Cluster or Local", spec.TrafficPolicy)
	}
	g.reportUnsupported()
	return g
}

func (g *gateway) findSubnet(model *network.Model, field, reason, name string) *network.Subnet {
	switch subnet := model.Subnets[name]; {
	case subnet == nil:
		g.report().Unresolved(field, reason, "Subnet %q does not exist or was refused; create it or correct the name", name)
	case subnet.Deleting():
		g.report().Unresolved(field, reason, "Subnet %q is being deleted; create it again or name another", name)
	default:
		return subnet
	}
	return nil
}

func (g *gateway) internalSubnet(model *network.Model, objects Objects) *network.Subnet {
	const field, notFound = "spec.internalSubnet", "InternalSubnetNotFound"
	name := g.spec.InternalSubnet
	if g.vpc == nil {
		return nil
	}
	if name == "" {
		chosen := cmp.Or(g.vpc.DefaultSubnet, g.anySubnet(model, objects))
		if chosen == nil {
			g.report().Unresolved(field, notFound, "is empty, and Vpc %q has no Subnet; create one", g.vpc.Name)
			return nil
		}
		name = chosen.Name
	}
	subnet := g.findSubnet(model, field, notFound, name)
	if subnet != nil && subnet.Vpc != g.vpc.Name {
		g.report().Invalid(field, "SubnetInOtherVpc", "Subnet %q is not in Vpc %q; name one that is", name, g.vpc.Name)
		return nil
	}
	return subnet
}

// anySubnet chooses the internal Subnet in a Vpc with no default one: the oldest of those with the fewest drawbacks, or nil.
func (g *gateway) anySubnet(model *network.Model, objects Objects) *network.Subnet {
	if len(g.vpc.Subnets) == 0 {
		return nil
	}
	drawbacks := func(s *network.Subnet) int {
		forbidden := g.confined && model.Admits(s, objects.Namespace(g.object.Namespace)) != nil
		return rankOf(s.Deleting(), forbidden, len(s.ACLs) > 0)
	}
	return slices.MinFunc(g.vpc.Subnets, func(a, b *network.Subnet) int {
		return cmp.Or(drawbacks(a)-drawbacks(b), objectmeta.OldestFirst(a.Object, b.Object))
	})
}

func (g *gateway) externalSubnet(model *network.Model) *network.Subnet {
	const field = "spec.externalSubnet"
	if g.spec.ExternalSubnet == "" {
		g.report().Invalid(field, "ExternalSubnetNotFound", "is missing; name the Subnet of the external network")
		return nil
	}
	return g.findExternalSubnet(model, field, g.spec.ExternalSubnet)
}

func (g *gateway) findExternalSubnet(model *network.Model, field, name string) *network.Subnet {
	subnet := g.findSubnet(model, field, "ExternalSubnetNotFound", name)
	if subnet != nil && !subnet.External {
		g.report().Invalid(field, "SubnetNotExternal",
			"Subnet %q is part of Vpc %q; name one whose spec.provider is a macvlan attachment, or that has spec.vlan",
			subnet.Name, subnet.Vpc)
		return nil
	}
	return subnet
}

func (g *gateway) resolveAddresses(model *network.Model, s *addressRequest, entries []string) {
	report, problemsBefore := g.report(), len(g.problems)
	list, poolField := "spec."+s.name+"IPs", "spec."+s.name+"IPPool"
	if len(entries) > 0 && len(entries) < g.ipCount {
		report.Invalid(list, "TooFewAddresses", "has %d entries for %d replicas; list one for each, or none", len(entries), g.ipCount)
	}
	seen := map[netip.Addr]bool{}
	for i, entry := range entries {
		field := fmt.Sprintf("%s[%d]", list, i)
		addrs, err := network.ParseAddrPair(entry)
		if err != nil {
			report.Invalid(field, "InvalidAddress", "%v", err)
		}
		for _, addr := range addrs {
			if seen[addr] {
				report.Invalid(field, "InvalidAddress", "%s is listed twice; remove one", addr)
			} else if s.subnet != nil {
				checkHostAddress(s.subnet, addr, field, report)
			}
			seen[addr] = true
		}
		s.fixed = append(s.fixed, addrs)
	}
	switch pool := model.Pools[s.pool]; {
	case s.pool == "":
	case len(entries) > 0:
		report.Invalid(poolField, "InvalidAddress", "cannot be set together with %s; remove one", list)
	case pool == nil:
		report.Unresolved(poolField, "IPPoolNotFound", "IPPool %q does not exist or was refused; create it or correct the name", s.pool)
	case s.subnet != nil && pool.Subnet != s.subnet.Name:
		report.Invalid(poolField, "IPPoolInOtherSubnet", "IPPool %q is in Subnet %q; name one in %q", s.pool, pool.Subnet, s.subnet.Name)
	}
	s.refused = len(g.problems) > problemsBefore
}

func checkHostAddress(subnet *network.Subnet, addr netip.Addr, field string, report problem.Reporter) {
	switch r, ok := subnet.RangeOf(addr); {
	case !ok || !r.Hosts().Contains(addr):
		report.Invalid(field, "AddressOutsideSubnet",
			"%s is not a host address of Subnet %q, %s; choose one that is", addr, subnet.Name, network.Join(subnet.Prefixes()))
	case addr == r.Gateway:
		report.Invalid(field, "InvalidAddress", "%s is the gateway of Subnet %q; choose another address", addr, subnet.Name)
	}
}

func (g *gateway) resolveTimers(bfd kubeovnv1.EgressBFD) {
	report := g.report()
	bounded := func(field string, value, preset int32, lowest, highest int) int {
		given := int(cmp.Or(value, preset))
		used := min(max(given, lowest), highest)
		if given < 0 || given > maxIntervalMillis {
			report.Invalid("spec.bfd."+field, "InvalidTimer", "%d is outside 1 to %d", given, maxIntervalMillis)
		} else if used != given {
			report.Warning("spec.bfd."+field, "TimerAdjusted",
				"%d is used in place of %d; choose from %d to %d", used, given, lowest, highest)
		}
		return used
	}
	g.timers = plan.Timers{
		MinRXMillis: bounded("minRX", bfd.MinRX, 1000, minIntervalMillis, maxIntervalMillis),
		MinTXMillis: bounded("minTX", bfd.MinTX, 1000, minIntervalMillis, maxIntervalMillis),
		Multiplier:  bounded("multiplier", bfd.Multiplier, 3, 2, maxMultiplier),
	}
	// The API server fills in 1000 ms x 3 for any bfd block, so without a session slower timers are not taken to be meant.
	if !bfd.Enabled && detectionTime(g.timers) > detectionTime(defaultTimers) {
		g.timers = defaultTimers
	}
}

func (g *gateway) resolveBFD() {
	bfd, report := g.spec.BFD, g.report()
	g.resolveTimers(bfd)
	if !bfd.Enabled || g.vpc == nil {
		return
	}
	if g.vpc.BFDPort == nil {
		report.Warning("spec.bfd.enabled", "VpcBfdPortNotEnabled",
			"Vpc %q has no working bfdPort, so there is no BFD session, which failover does not need; "+
				"for one, set its spec.bfdPort.enabled and spec.bfdPort.ip", g.vpc.Name)
		return
	}
	if g.internal.subnet == nil {
		return
	}
	g.bfdPort = slices.DeleteFunc(slices.Clone(g.vpc.BFDPort.Addrs), func(addr netip.Addr) bool {
		_, shared := network.OfFamily(g.internal.subnet.Prefixes(), addr)
		return !shared
	})
	if len(g.bfdPort) == 0 {
		report.Warning("spec.bfd.enabled", "VpcBfdPortNotEnabled",
			"the bfdPort of Vpc %q has no address in a family of Subnet %q; add one", g.vpc.Name, g.internal.subnet.Name)
	}
}

func detectionTime(t plan.Timers) time.Duration { return t.Interval() * time.Duration(t.Multiplier) }

func (g *gateway) reportUnsupported() {
	const notPods = "replicas are network namespaces that the agent keeps, not pods"
	spec := g.spec
	for _, f := range []struct {
		field, effect string
		set           bool
	}{
		{"image", notPods, spec.Image != ""},
		{"resources", notPods, len(spec.Resources.Limits)+len(spec.Resources.Requests)+len(spec.Resources.Claims) > 0},
		{"evpnConf", "traffic leaves on the external Subnet, without EVPN", spec.EvpnConf != ""},
		{"observability", "the agent's own metrics cover the gateway, and there are no flow logs", spec.Observability != nil},
	} {
		if f.set {
			g.report().Unsupported("spec."+f.field, "is not acted on: %s", f.effect)
		}
	}
}
