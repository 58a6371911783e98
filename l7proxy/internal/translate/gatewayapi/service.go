package gatewayapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// What a Gateway's Service shares with the allocator of LoadBalancer addresses.
const (
	// RequestedAddressesAnnotation lists the Gateway's spec.addresses.
	RequestedAddressesAnnotation = "weftnet.io/load-balancer-ips"
	addressCondition             = "LoadBalancerAddress"
	// loadBalancerClass keeps other allocators off while Weft has ranges of its own.
	loadBalancerClass = "weftnet.io/load-balancer"
)

// ManagedByLabel, with the value ManagedBy, marks the Services that are made for Gateways.
const (
	ManagedByLabel = "app.kubernetes.io/managed-by"
	ManagedBy      = "weft-gateway"
)

// serviceName depends on the UID, so that no other Service can hold the name first.
func (g *gateway) serviceName() string {
	sum := sha256.Sum256([]byte(g.object.GetUID()))
	return "gateway-" + shorten(strings.ReplaceAll(g.ref.Name, ".", "-"), 46) + "-" + hex.EncodeToString(sum[:4])
}

func shorten(name string, limit int) string {
	return strings.TrimRight(name[:min(len(name), limit)], "-.")
}

// addresses returns where a Gateway is served, or why it is nowhere.
func (v view) addresses(g *gateway) ([]netip.Addr, *problem.Problem) {
	if v.settings.fromFiles() {
		return []netip.Addr{v.settings.Address}, nil
	}
	name := g.serviceName()
	service := lookup[*corev1.Service](v, KindService, g.ref.Namespace, name)
	if service == nil {
		return nil, finding(problem.Unresolved, string(gatewayv1.GatewayReasonAddressNotAssigned),
			"waiting for Service %s to be created", name)
	}
	anyAddress := len(g.static) == 0 || len(g.static) < len(g.spec.Addresses)
	var assigned []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil && (anyAddress || slices.Contains(g.static, address)) {
			assigned = append(assigned, address)
		}
	}
	missing := slices.ContainsFunc(g.static, func(wanted netip.Addr) bool { return !slices.Contains(assigned, wanted) })
	if len(assigned) > 0 && !missing {
		return assigned, nil
	}
	why := fmt.Sprintf("waiting for Service %s to get its addresses; "+
		"set the chart's loadBalancer.ranges, or run a balancer such as MetalLB", name)
	refusal := meta.FindStatusCondition(service.Status.Conditions, addressCondition)
	if refusal != nil && refusal.Status == metav1.ConditionFalse {
		why = refusal.Message
	}
	if missing {
		// What is assigned keeps serving while the request for more stays unmet.
		return assigned, finding(problem.Invalid, string(gatewayv1.GatewayReasonAddressNotUsable), "spec.addresses: %s", why)
	}
	return nil, finding(problem.Unresolved, string(gatewayv1.GatewayReasonAddressNotAssigned), "%s", why)
}

// Services returns the LoadBalancer Service that each Gateway should have. One has no selector:
// it only holds the addresses, on which every node's proxy listens.
//
// A Gateway that is refused or has no valid listener gets an entry with no
// ports. Its Service is not to be created or changed, but keeps its addresses if it exists.
func (r *Result) Services() []*corev1.Service {
	return convert(r.gateways, func(g *servedGateway) *corev1.Service { return g.service() })
}

func (g *gateway) service() *corev1.Service {
	service := &corev1.Service{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: KindService},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: g.ref.Namespace, Name: g.serviceName(),
			Labels: map[string]string{}, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: gatewayv1.GroupVersion.String(), Kind: KindGateway,
				Name: g.ref.Name, UID: g.object.GetUID(), Controller: new(true),
			}},
		},
		Spec: corev1.ServiceSpec{
			Type:                          corev1.ServiceTypeLoadBalancer,
			LoadBalancerClass:             new(loadBalancerClass),
			AllocateLoadBalancerNodePorts: new(false),
			IPFamilyPolicy:                new(corev1.IPFamilyPolicyPreferDualStack),
			Ports:                         g.servicePorts(),
		},
	}
	infrastructure := cmp.Or(g.spec.Infrastructure, &gatewayv1.GatewayInfrastructure{})
	for key, value := range infrastructure.Labels {
		service.Labels[string(key)] = string(value)
	}
	for key, value := range infrastructure.Annotations {
		service.Annotations[string(key)] = string(value)
	}
	service.Labels[ManagedByLabel] = ManagedBy
	service.Labels[gatewayv1.GatewayNameLabelKey] = shorten(g.ref.Name, validation.LabelValueMaxLength)
	if len(g.static) > 0 {
		service.Annotations[RequestedAddressesAnnotation] = strings.Join(convert(g.static, netip.Addr.String), ",")
	}
	return service
}

// servicePorts includes listeners that wait for a certificate, whose issuer may need the address first.
func (g *gateway) servicePorts() (ports []corev1.ServicePort) {
	for _, l := range g.allListeners() {
		if l.owner.refused != nil || l.conflict != nil || routeKinds[l.Protocol] == nil {
			continue
		}
		port := corev1.ServicePort{Protocol: corev1.ProtocolTCP, Port: int32(l.Port), TargetPort: intstr.FromInt32(int32(l.Port))}
		if l.Protocol == table.UDP {
			port.Protocol = corev1.ProtocolUDP
		}
		port.Name = fmt.Sprintf("%s-%d", strings.ToLower(string(port.Protocol)), l.Port)
		if !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports
}
