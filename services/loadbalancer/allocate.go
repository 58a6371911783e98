package loadbalancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/service"
)

// grant is a Service's addresses, or the reason why it has none.
type grant struct {
	addrs           []netip.Addr
	reason, message string
}

func refuse(reason, format string, args ...any) grant {
	return grant{reason: reason, message: fmt.Sprintf(format, args...)}
}

// cluster is what allocation depends on, apart from the Services.
type cluster struct {
	ranges *netipx.IPSet
	nodes  []*corev1.Node
	// podsIn is nil where endpoints may be in any VPC.
	podsIn func(namespace string) []*corev1.Pod
}

// tenantOf returns the VPC, other than the default one, of a pod that the Service selects, or "".
func (c cluster) tenantOf(s *corev1.Service) string {
	if len(s.Spec.Selector) == 0 || c.podsIn == nil {
		return ""
	}
	selector := labels.SelectorFromSet(s.Spec.Selector)
	for _, pod := range c.podsIn(s.Namespace) {
		if vpc := tenantOf(pod); vpc != "" && selector.Matches(labels.Set(pod.Labels)) {
			return vpc
		}
	}
	return ""
}

func tenantOf(pod *corev1.Pod) string {
	if pod == nil || pod.Annotations[network.AnnotationLogicalRouter] == network.DefaultVpc {
		return ""
	}
	return pod.Annotations[network.AnnotationLogicalRouter]
}

type allocation struct {
	cluster
	// owners describes who has each address that is taken.
	owners map[netip.Addr]string
	held   map[types.UID][]netip.Addr
}

// allocate decides every Service's addresses. previous is the last result, which is fresher than the statuses.
// Services keep what they hold, and older ones go first. An address that one gives up is free from the next call.
func allocate(c cluster, services []*corev1.Service, previous map[types.UID]grant) map[types.UID]grant {
	a := &allocation{cluster: c, owners: map[netip.Addr]string{}, held: map[types.UID][]netip.Addr{}}
	for addr := range network.NodesByAddress(c.nodes) {
		a.owners[addr] = "a node"
	}
	services = slices.DeleteFunc(slices.Clone(services), func(s *corev1.Service) bool { return !isOurs(s) })
	slices.SortFunc(services, objectmeta.OldestFirstByKey)
	for _, s := range services {
		if earlier, known := previous[s.UID]; known {
			a.keep(s, earlier.addrs)
		} else {
			a.keep(s, published(s))
		}
	}
	grants := map[types.UID]grant{}
	// Requests go before free choices, which could otherwise take what was asked for.
	for _, requests := range []bool{true, false} {
		for _, s := range services {
			if wish, _, err := requested(s); requests == (err != nil || len(wish) > 0) {
				grants[s.UID] = a.decide(s)
				a.take(s, grants[s.UID].addrs)
			}
		}
	}
	return grants
}

func (a *allocation) keep(s *corev1.Service, addrs []netip.Addr) {
	for _, addr := range addrs {
		if a.ranges.Contains(addr) && a.owners[addr] == "" {
			a.take(s, []netip.Addr{addr})
			a.held[s.UID] = append(a.held[s.UID], addr)
		}
	}
}

func (a *allocation) take(s *corev1.Service, addrs []netip.Addr) {
	for _, addr := range addrs {
		a.owners[addr] = "Service " + nameOf(s)
	}
}

// decide leaves a Service what it holds when an edit is refused, so that a typo does not take it off the air.
func (a *allocation) decide(s *corev1.Service) grant {
	if vpc := a.tenantOf(s); vpc != "" {
		return refuse("UnsupportedVpc",
			"kube-proxy cannot reach endpoints in Vpc %q; use --services=bpf, or expose them through a Gateway", vpc)
	}
	var g grant
	switch wish, field, err := requested(s); {
	case err != nil:
		g = refuse("InvalidAddress", "%s: %v", field, err)
	case len(wish) > 0:
		g = a.grantWish(s, wish, field)
	default:
		g = a.choose(s)
	}
	if g.reason != "" {
		g.addrs = a.held[s.UID]
	}
	return g
}

func (a *allocation) grantWish(s *corev1.Service, wish []netip.Addr, field string) grant {
	for _, addr := range wish {
		switch {
		case slices.Contains(a.held[s.UID], addr):
		case !a.ranges.Contains(addr):
			return refuse("AddressNotUsable",
				"%s: %s is outside the ranges %s; choose an address inside them", field, addr, network.Join(a.ranges.Ranges()))
		case !service.IsGateways(s) && !slices.Contains(s.Spec.IPFamilies, familyOf(addr)):
			return refuse("AddressNotUsable", "%s: %s is not in spec.ipFamilies; add %s there", field, addr, familyOf(addr))
		case a.owners[addr] != "":
			return refuse("AddressInUse", "%s: %s belongs to %s; choose another", field, addr, a.owners[addr])
		}
	}
	return grant{addrs: wish}
}

func (a *allocation) choose(s *corev1.Service) grant {
	var g grant
	var lacking corev1.IPFamily
	for _, family := range s.Spec.IPFamilies {
		if i := slices.IndexFunc(a.held[s.UID], func(addr netip.Addr) bool { return familyOf(addr) == family }); i >= 0 {
			g.addrs = append(g.addrs, a.held[s.UID][i])
		} else if addr, found := a.firstFree(family); found {
			g.addrs = append(g.addrs, addr)
		} else {
			lacking = cmp.Or(lacking, family)
		}
	}
	needsBoth := s.Spec.IPFamilyPolicy != nil && *s.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyRequireDualStack
	if len(g.addrs) == 0 || needsBoth && lacking != "" {
		return refuse("RangesExhausted", "no %s address is free; add to the chart's loadBalancer.ranges", lacking)
	}
	return g
}

func (a *allocation) firstFree(family corev1.IPFamily) (netip.Addr, bool) {
	for _, r := range a.ranges.Ranges() {
		for addr := r.From(); familyOf(r.From()) == family && r.Contains(addr); addr = addr.Next() {
			if a.owners[addr] == "" {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}
