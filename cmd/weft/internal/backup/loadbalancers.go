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

// loadBalancerOf calls a Gateway's Service after the Gateway, since its own name derives from a UID.
func loadBalancerOf(s *corev1.Service) (lb LoadBalancer, drawn bool) {
	lb = LoadBalancer{Kind: "Service", Namespace: s.Namespace, Name: s.Name}
	if owner := metav1.GetControllerOfNoCopy(s); owner != nil && owner.Kind == "Gateway" && service.IsGateways(s) {
		lb.Kind, lb.Name = owner.Kind, owner.Name
	}
	lb.Addresses, drawn = loadbalancer.Held(s)
	return lb, drawn
}

func (lb LoadBalancer) holder() holder { return holder{lb.Kind, lb.Namespace + "/" + lb.Name} }

func (lb LoadBalancer) holding() holding {
	return holding{holder: lb.holder(), addresses: network.Strings(lb.Addresses)}
}

func (p *pass) restoreLoadBalancers(ctx context.Context) error {
	list, err := p.builtin.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	services := map[holder]*corev1.Service{}
	var live, wanted []holding
	for _, s := range list.Items {
		lb, _ := loadBalancerOf(&s)
		services[lb.holder()], live = &s, append(live, lb.holding())
	}
	var moving []LoadBalancer
	for _, saved := range p.file.LoadBalancers {
		if result, detail := judgeLoadBalancer(saved, services[saved.holder()]); result == Restored {
			moving, wanted = append(moving, saved), append(wanted, saved.holding())
		} else {
			p.note(saved.holder(), result, detail)
		}
	}
	refused := refusals(live, wanted)
	var granted []LoadBalancer
	// All let go first, so that no two statuses ever have one address.
	for _, lb := range moving {
		if err := refused[lb.holder()]; err != nil {
			p.note(lb.holder(), Failed, err.Error())
			continue
		}
		granted = append(granted, lb)
		if err := p.hold(ctx, services[lb.holder()], nil); err != nil {
			return fmt.Errorf("release the addresses of %s: %w", lb.holder(), err)
		}
	}
	for _, lb := range granted {
		if err := p.wrote(lb.holder(), network.Join(lb.Addresses), p.hold(ctx, services[lb.holder()], lb.Addresses)); err != nil {
			return err
		}
	}
	return nil
}

func judgeLoadBalancer(saved LoadBalancer, s *corev1.Service) (Result, string) {
	if s == nil {
		return Skipped, fmt.Sprintf("it had %s, and has no Service; restore again once it has", network.Join(saved.Addresses))
	}
	switch now, drawn := loadBalancerOf(s); {
	case slices.Equal(now.Addresses, saved.Addresses):
		return Unchanged, ""
	case !drawn:
		return Kept, "it asks for particular addresses, or for none of Weft's"
	}
	return Restored, ""
}

// hold writes a Service's addresses, and brings s up to date.
func (p *pass) hold(ctx context.Context, s *corev1.Service, addrs []netip.Addr) error {
	loadbalancer.Hold(s, addrs)
	updated, err := p.builtin.CoreV1().Services(s.Namespace).UpdateStatus(ctx, s, p.updating())
	if err == nil {
		*s = *updated
	}
	return p.unlessRaced(err)
}
