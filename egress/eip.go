package egress

import (
	"crypto/sha256"
	"maps"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// eip is a checked OvnEip or IptablesEIP.
type eip struct {
	checked
	// addressRequest has no Subnet unless an address should be claimed.
	addressRequest
	// gateway answers for the address, if any does. own is true if it is an external port's own.
	gateway *gateway
	own     bool
	// forNode is true for the type lsp: the address stays on the node that the OvnEip is named after.
	forNode  bool
	announce bool
	mac      plan.MAC
	// addrs is known after Translate, and so is uses, which holds the kinds of rule that are in force on it.
	addrs []netip.Addr
	uses  map[ruleUse]bool
}

// checked is an object of a NAT kind, with what is wrong with it.
type checked struct {
	kind     string
	object   metav1.Object
	problems problem.List
}

func (c *checked) ref() problem.Ref { return problem.Ref{Kind: c.kind, Name: c.object.GetName()} }

func (c *checked) report() problem.Reporter { return c.problems.For(c.ref()) }

func (c *checked) failed() bool { return slices.ContainsFunc(c.problems, problem.Problem.IsFault) }

// addressFields are an IPv4 and an IPv6 address as a spec has them, with the fields' names.
type addressFields struct{ names, texts [2]string }

func (f addressFields) parse(report problem.Reporter, check func(addr netip.Addr, field string)) (addrs []netip.Addr) {
	for i, text := range f.texts {
		switch addr, err := network.ParseAddr(text); {
		case text == "":
		case err != nil:
			report.Invalid(f.names[i], "InvalidAddress", "%v", err)
		case !network.SameFamily(addr, families[i]):
			report.Invalid(f.names[i], "InvalidAddress", "%s is of the other family; move it to the other field", addr)
		default:
			check(addr, f.names[i])
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func newEIP(kind string, object metav1.Object) *eip {
	e := &eip{checked: checked{kind: kind, object: object}, uses: map[ruleUse]bool{}}
	// A slip in the annotation announces nothing, and must not cost the object its address.
	var slips problem.List
	e.announce = bgpconf.ParseScope(object.GetAnnotations(), slips.For(e.ref())) > bgpconf.Nowhere
	for _, slip := range slips {
		e.report().Warning(slip.Field, slip.Reason, "%s", slip.Message)
	}
	return e
}

// request asks for an address in the external Subnet with this name, unless the object has a fault. former is what Kube-OVN had given it.
func (e *eip) request(model *network.Model, name string, wanted addressFields, former []netip.Addr) {
	report, subnet := e.report(), model.Subnets[name]
	if subnet == nil || subnet.Deleting() || !subnet.External {
		report.Unresolved("spec.externalSubnet", "ExternalSubnetNotFound",
			"there is no external Subnet %q; create it or correct the name", name)
		subnet = nil
	}
	fixed := wanted.parse(report, func(addr netip.Addr, field string) {
		if subnet != nil {
			checkHostAddress(subnet, addr, field, report)
		}
	})
	e.inherited = former != nil
	if e.failed() {
		return
	}
	e.subnet = subnet
	for _, addr := range former {
		if _, inside := subnet.RangeOf(addr); inside && !ipnet.FirstOfFamily(fixed, addr).IsValid() {
			fixed = append(fixed, addr)
		}
	}
	slices.SortFunc(fixed, netip.Addr.Compare)
	if fixed != nil {
		e.fixed = [][]netip.Addr{fixed}
	}
}

func (e *eip) claimName() string {
	if e.own {
		return e.gateway.claimName(e.gateway.external, 0)
	}
	return "eip-" + plan.Tag(string(e.object.GetUID()))
}

func (e *eip) claim() controlplane.Claim {
	return controlplane.Claim{Name: e.claimName(), Subnet: e.subnet.Name, Choices: e.fixed, Inherited: e.inherited}
}

// receive takes the answer to the claim. grant is nil offline.
func (e *eip) receive(grant Grant) {
	switch {
	case e.subnet == nil:
	case grant == nil:
		e.addrs = standIns(e.ref().String(), e.subnet)
	default:
		if record, err := grant(e.claimName()); err != nil {
			e.report().Unresolved("spec", "AddressUnavailable", "%v", err)
		} else if record != nil && record.Subnet == e.subnet.Name {
			e.addrs = record.Addrs()
		}
	}
}

// standIns replaces an owner's addresses offline. Any of the same families that no other owner has will find the conflicts.
func standIns(owner string, subnet *network.Subnet) (addrs []netip.Addr) {
	sum := sha256.Sum256([]byte(owner))
	for _, prefix := range subnet.Prefixes() {
		addr, _ := netip.AddrFromSlice(sum[:prefix.Addr().BitLen()/8])
		addrs = append(addrs, addr)
	}
	return addrs
}

// describeUses is the status's "nat".
func (e *eip) describeUses() string {
	var names []string
	for _, use := range slices.Sorted(maps.Keys(e.uses)) {
		names = append(names, string(use))
	}
	return strings.Join(names, ",")
}

// eipOutcome is ruleOutcome for an address. keepsFormer says that the status must go on showing what Kube-OVN had given it.
func (r *Round) eipOutcome(e *eip, current []kubeovnv1.Condition, waiting string, now metav1.Time) (o outcome, keepsFormer bool) {
	o.problems = slices.Clone(e.problems)
	if g := e.gateway; e.announce && g != nil {
		reportBGPFaults(r.after[g.storeName()], network.AnnotationField(network.AnnotationBGP), o.problems.For(e.ref()))
	}
	if e.addrs == nil {
		waiting = "waiting for an address"
	}
	keepsFormer = e.inherited && e.addrs == nil
	o.conclude(markTakeover(readyUnless(o.problems, waiting), keepsFormer), current, e.object, now)
	return o, keepsFormer
}
