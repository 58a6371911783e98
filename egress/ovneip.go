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
	"github.com/weftnet/weft/internal/network"
)

func resolveOvnEips(model *network.Model, objects []*kubeovnv1.OvnEip, ports []*gateway) (eips []*eip) {
	for _, object := range oldestFirst(objects) {
		e := resolveOvnEip(model, object)
		for _, port := range ports {
			switch {
			case e.subnet != port.external.subnet:
			case e.forNode && port.link.BFD:
				// The node serves every such port, and the first one's replica has the address.
				e.gateway = cmp.Or(e.gateway, port)
				port.nodeEIPs[object.Name] = e
				port.nodes.terms = append(port.nodes.terms, namedNodes(object.Name))
			case !e.forNode && object.Name == portEIPName(port.vpc.Name, e.subnet.Name):
				e.gateway, e.own = port, true
				port.external.fixed, port.external.inherited = e.fixed, e.inherited
				if e.announce {
					port.via = addressRequest{name: roleVia, subnet: e.subnet}
				}
			}
		}
		eips = append(eips, e)
	}
	return eips
}

func resolveOvnEip(model *network.Model, object *kubeovnv1.OvnEip) *eip {
	e, spec, status := newEIP("OvnEip", object), object.Spec, object.Status
	report := e.report()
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
	e.request(model, cmp.Or(spec.ExternalSubnet, model.Config.UsualExternalSubnet()),
		ovnAddressFields(spec.V4IP, spec.V6IP), formerEIP(status.Conditions, status.V4IP, status.V6IP))
	return e
}

func ovnAddressFields(v4, v6 string) addressFields {
	return addressFields{[2]string{"spec.v4Ip", "spec.v6Ip"}, [2]string{v4, v6}}
}

func isUnicastEthernet(mac net.HardwareAddr) bool {
	return len(mac) == 6 && mac[0]&1 == 0 && slices.Max(mac) > 0
}

// translateOvnNAT gives the external ports their addresses and their rules.
func (r *Round) translateOvnNAT(grant Grant) {
	r.ovnRules = resolveOvnRules(r.Model, r.Objects, r.eips, r.ports, grant)
	r.chooseMACs()
	for _, e := range r.eips {
		if e.announce && e.gateway != nil && !e.forNode {
			e.gateway.nat.Announced = append(e.gateway.nat.Announced, e.addrs...)
		} else if e.announce {
			e.report().Warning(network.AnnotationField(network.AnnotationBGP), "NotAnnounced",
				"has no effect until the address is of type nat or lrp, and a rule or a Vpc uses it")
		}
		switch {
		case !e.forNode || e.subnet == nil:
		case !slices.ContainsFunc(r.Nodes, func(node *corev1.Node) bool { return node.Name == e.object.GetName() }):
			e.report().Unresolved("metadata.name", "NodeNotFound",
				"there is no node %q; name an OvnEip of type lsp after its node", e.object.GetName())
		case e.gateway == nil:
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
			if e.gateway != nil && asks(e) {
				e.gateway.mac = cmp.Or(e.gateway.mac, e.mac)
			}
		}
	}
	for _, e := range r.eips {
		if e.gateway == nil || e.gateway.mac == "" {
			continue
		}
		if e.mac != "" && (e.forNode || e.mac != e.gateway.mac) {
			e.report().Unsupported("spec.macAddress",
				"is not acted on: the holder of the port of Vpc %q answers for every address with %s; remove one of the two",
				e.gateway.vpc.Name, e.gateway.mac)
		}
		e.mac = e.gateway.mac
		if e.forNode {
			e.mac = ""
		}
	}
}

// EIPStatuses returns the status that each OvnEip should have.
func (r *Round) EIPStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.OvnEip]) {
	for i, object := range oldestFirst(r.EIPs) {
		e, edited := r.eips[i], object.DeepCopy()
		o, keepsFormer := r.eipOutcome(e, object.Status.Conditions, "", now)
		status := &edited.Status
		status.Conditions, status.Ready, status.Type, status.NAT = o.conditions, o.ready, cmp.Or(object.Spec.Type, "nat"), e.describeUses()
		status.MACAddress = string(e.mac)
		if !keepsFormer {
			status.V4IP, status.V6IP = byFamily(e.addrs, netip.Addr.Unmap)
		}
		verdicts = append(verdicts, Verdict[*kubeovnv1.OvnEip]{object, edited, o.problems})
	}
	return verdicts
}
