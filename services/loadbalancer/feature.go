package loadbalancer

import (
	"context"
	"net/netip"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/services/service"
)

// feature is the leader's side. It has no rows, and works even while OVN is away.
type feature struct {
	term     *controlplane.Term
	ranges   *netipx.IPSet
	services *kube.Cache[*corev1.Service]
	changed  kube.Trigger
	// everyVpc is false while kube-proxy, which reaches only the default VPC, serves the addresses.
	everyVpc bool
}

// Feature allocates from ranges while this agent leads. With no ranges it leaves Services to others.
func Feature(ranges *netipx.IPSet, everyVpc bool) controlplane.StartFeature {
	return func(ctx context.Context, term *controlplane.Term) (controlplane.Feature, error) {
		f := &feature{term: term, ranges: ranges, everyVpc: everyVpc, changed: kube.NewTrigger()}
		if len(ranges.Ranges()) == 0 {
			return f, nil
		}
		f.services = watchServices(ctx, term.Kube, f.changed.Fire)
		if err := f.services.CatchUp(ctx); err != nil {
			return nil, err
		}
		term.Pods.OnChange(func(before, after *corev1.Pod) {
			if !everyVpc && tenantOf(before) != tenantOf(after) {
				f.changed.Fire()
			}
		})
		go f.run(ctx)
		return f, nil
	}
}

// watchServices wakes only for Services that are, or have been, of concern.
func watchServices(ctx context.Context, client *kube.Client, wake func()) *kube.Cache[*corev1.Service] {
	services := client.Informers.Services(ctx)
	services.OnChange(func(before, after *corev1.Service) {
		if before != nil && isOurs(before) || after != nil && (isOurs(after) || meta.FindStatusCondition(after.Status.Conditions, Condition) != nil) {
			wake()
		}
	})
	return services
}

func (*feature) Claims(*controlplane.Pass) []controlplane.Claim  { return nil }
func (*feature) Translate(*controlplane.Pass) []*northbound.Unit { return nil }
func (*feature) Report(*controlplane.Pass, error)                {}

func (f *feature) run(ctx context.Context) {
	var grants map[types.UID]grant
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.changed:
		}
		services := f.services.List()
		c := cluster{ranges: f.ranges, nodes: f.term.Nodes.List()}
		if !f.everyVpc {
			c.podsIn = f.term.Pods.InNamespace
		}
		grants = allocate(c, services, grants)
		for _, s := range services {
			if g, ours := grants[s.UID]; ours || len(s.Status.Conditions) > 0 {
				f.publish(s, g)
			}
		}
	}
}

func (f *feature) publish(s *corev1.Service, g grant) {
	updated := s.DeepCopy()
	if isOurs(s) {
		updated.Status.LoadBalancer.Ingress = ingressOf(s, g.addrs)
		meta.SetStatusCondition(&updated.Status.Conditions, conditionOf(s, g))
	} else {
		meta.RemoveStatusCondition(&updated.Status.Conditions, Condition)
	}
	if equality.Semantic.DeepEqual(s.Status, updated.Status) {
		return
	}
	f.term.Write("LoadBalancer/"+nameOf(s), func(ctx context.Context) error {
		_, err := f.term.Kube.CoreV1().Services(s.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
		if err == nil && g.reason != "" {
			f.term.Events.Event(s, corev1.EventTypeWarning, g.reason, g.message)
		}
		return err
	})
}

func ingressOf(s *corev1.Service, addrs []netip.Addr) (ingress []corev1.LoadBalancerIngress) {
	mode := corev1.LoadBalancerIPModeVIP
	if service.IsGateways(s) {
		// kube-proxy would otherwise reject the address, as that of a Service with no endpoints.
		mode = corev1.LoadBalancerIPModeProxy
	}
	for _, addr := range addrs {
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: &mode})
	}
	return ingress
}

func conditionOf(s *corev1.Service, g grant) metav1.Condition {
	if g.reason != "" {
		return metav1.Condition{Type: Condition, Status: metav1.ConditionFalse, Reason: g.reason, Message: g.message, ObservedGeneration: s.Generation}
	}
	return metav1.Condition{Type: Condition, Status: metav1.ConditionTrue, Reason: "Allocated", Message: network.Join(g.addrs), ObservedGeneration: s.Generation}
}
