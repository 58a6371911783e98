package backup

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/loadbalancer"
	"github.com/weftnet/weft/services/service"
)

// loadBalancerOf names a Gateway's Service after the Gateway, since the Service's own name derives from a UID, which a restore changes.
// It reports whether Weft chose the addresses, rather than the Service asking for them.
func loadBalancerOf(s *corev1.Service) (lb LoadBalancer, allocated bool) {
	lb = LoadBalancer{Kind: "Service", Namespace: s.Namespace, Name: s.Name}
	if owner := metav1.GetControllerOfNoCopy(s); owner != nil && owner.Kind == "Gateway" && service.IsGateways(s) {
		lb.Kind, lb.Name = owner.Kind, owner.Name
	}
	lb.Addresses, allocated = loadbalancer.Held(s)
	return lb, allocated
}

func (lb LoadBalancer) key() objectKey { return objectKey{lb.Kind, lb.Namespace + "/" + lb.Name} }

func (lb LoadBalancer) assignment() assignment {
	return assignment{owner: lb.key(), addresses: network.Strings(lb.Addresses)}
}

func (p *restoration) restoreLoadBalancers(ctx context.Context) error {
	list, err := p.builtin.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	services := map[objectKey]*corev1.Service{}
	var live, wanted []assignment
	for _, s := range list.Items {
		lb, _ := loadBalancerOf(&s)
		services[lb.key()] = &s
		live = append(live, lb.assignment())
	}
	var moving []LoadBalancer
	for _, saved := range p.file.LoadBalancers {
		if result, detail := judgeLoadBalancer(saved, services[saved.key()]); result == Restored {
			moving = append(moving, saved)
			wanted = append(wanted, saved.assignment())
		} else {
			p.note(saved.key(), result, detail)
		}
	}
	refused := refusals(live, wanted)
	var granted []LoadBalancer
	// Every Service releases its addresses first, so that no two statuses ever have one address.
	for _, lb := range moving {
		if err := refused[lb.key()]; err != nil {
			p.note(lb.key(), Failed, err.Error())
			continue
		}
		granted = append(granted, lb)
		if err := p.hold(ctx, services[lb.key()], nil); err != nil {
			return fmt.Errorf("release the addresses of %s: %w", lb.key(), err)
		}
	}
	for _, lb := range granted {
		if err := p.wrote(lb.key(), network.Join(lb.Addresses), p.hold(ctx, services[lb.key()], lb.Addresses)); err != nil {
			return err
		}
	}
	return nil
}

func judgeLoadBalancer(saved LoadBalancer, s *corev1.Service) (Result, string) {
	if s == nil {
		return Skipped, fmt.Sprintf("it had %s, and has no Service; restore again once it has", network.Join(saved.Addresses))
	}
	switch now, allocated := loadBalancerOf(s); {
	case slices.Equal(now.Addresses, saved.Addresses):
		return Unchanged, ""
	case !allocated:
		return Kept, "it asks for particular addresses, or for none of Weft's"
	}
	return Restored, ""
}

// hold writes a Service's addresses, and brings s up to date.
func (p *restoration) hold(ctx context.Context, s *corev1.Service, addrs []netip.Addr) error {
	loadbalancer.Hold(s, addrs)
	updated, err := p.builtin.CoreV1().Services(s.Namespace).UpdateStatus(ctx, s, p.updating())
	if err == nil {
		*s = *updated
	}
	return p.unlessRaced(err)
}
