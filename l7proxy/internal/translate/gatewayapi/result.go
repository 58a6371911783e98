package gatewayapi

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// Result is the translation of one state of the objects. It never changes, and any goroutine may read it.
type Result struct {
	Table *table.Table
	// Networks are those that the endpoints were placed in, or nil outside a cluster.
	Networks *network.Model

	classes     []*gatewayv1.GatewayClass
	gateways    []*servedGateway
	routes      []*route
	tlsVerdicts []*tlsVerdict
	// attached counts each listener's routes.
	attached map[*listener]int32
	// served gives the index in Table.Listeners of each listener that is there.
	served map[*listener]int
	// displaced holds the listeners whose port another Gateway has at the same address.
	displaced map[*listener]*problem.Problem
	// loose holds the problems of objects that have no translation of their own.
	loose problem.List

	policies *policy.Set
	// policyStatuses is costly, and only statuses and problems need it.
	policyStatuses func() ([]policy.Status, problem.List)

	source *dependency
}

type servedGateway struct {
	*gateway
	addresses    []netip.Addr
	addressFault *problem.Problem
}

// assemble puts the remembered pieces together.
func (v view) assemble() *Result {
	r := &Result{
		Table: &table.Table{}, Networks: v.networks, source: v.reader,
		attached: make(map[*listener]int32), served: make(map[*listener]int), displaced: make(map[*listener]*problem.Problem),
	}
	for _, object := range v.group(KindGatewayClass, "", "") {
		class := valueOf[*gatewayv1.GatewayClass](object)
		if slices.Contains(v.settings.Controllers, string(class.Spec.ControllerName)) {
			r.classes = append(r.classes, class)
		}
	}
	r.policies = v.policySet()
	r.routes = withinBudgets(v.ordered, cost.ForRoutes(v.settings.Policy.Memory))
	r.policyStatuses = sync.OnceValues(r.computePolicyStatuses)
	r.addGateways(v)
	r.addRoutes()
	for _, object := range v.group(KindBackendTLSPolicy, "", "") {
		r.tlsVerdicts = append(r.tlsVerdicts, v.tlsVerdicts.get(v, object.Ref, view.judgeTLSPolicy))
	}
	if v.settings.fromFiles() {
		r.loose = v.looseProblems()
	}
	return r
}

func (r *Result) addGateways(v view) {
	// Only Gateways from files share an address.
	neighbours := make(map[netip.Addr][]*listener)
	for _, object := range v.group(KindGateway, "", "") {
		g := &servedGateway{gateway: v.gateway(object.Ref)}
		if g.gateway == nil {
			continue
		}
		r.gateways = append(r.gateways, g)
		g.addresses, g.addressFault = v.addresses(g.gateway)
		if len(g.addresses) == 0 {
			continue
		}
		address := g.addresses[0]
		var own []*listener
		for _, l := range g.allListeners() {
			if !l.usable() {
				continue
			}
			added := r.addListener(l, g.addresses, neighbours[address])
			if added {
				own = append(own, l)
			}
		}
		if address.IsValid() {
			neighbours[address] = append(neighbours[address], own...)
		}
	}
}

// addListener reports whether l got an entry of its own in the table.
func (r *Result) addListener(l *listener, addresses []netip.Addr, neighbours []*listener) bool {
	for _, other := range neighbours {
		if clash(&l.Listener, &other.Listener) == "" {
			continue
		}
		if l.Protocol == table.HTTP && other.Protocol == table.HTTP {
			r.served[l] = r.served[other]
		} else {
			r.displaced[l] = &problem.Problem{
				Object: l.owner.ref, Class: problem.Invalid, Field: l.field + ".port",
				Reason: string(gatewayv1.ListenerReasonPortUnavailable),
				Message: fmt.Sprintf("listener %s of %s has port %d at the same address; use another port or hostname",
					other.section, other.owner.ref, l.Port),
			}
		}
		return false
	}
	entry := l.Listener
	entry.Addresses = addresses
	r.served[l] = len(r.Table.Listeners)
	r.Table.Listeners = append(r.Table.Listeners, entry)
	return true
}

// addRoutes is the one part of a change that takes time for every route, so it counts before it allocates.
func (r *Result) addRoutes() {
	for _, route := range r.routes {
		for i := range route.attachments {
			l := route.attachments[i].listener
			r.attached[l]++
			if l.Audience != nil && r.attached[l] == 1 {
				r.addListener(l, l.Addresses, nil)
			}
		}
	}
	for _, route := range r.routes {
		for i := range route.attachments {
			r.addAttachment(&route.attachments[i])
		}
	}
}

func (r *Result) addAttachment(a *attachment) {
	at, ok := r.served[a.listener]
	if !ok {
		return
	}
	entry := &r.Table.Listeners[at]
	if a.stream != nil {
		entry.Streams = append(entry.Streams, *a.stream)
	} else if len(a.http.Rules) > 0 {
		if entry.Routes == nil {
			entry.Routes = make([]table.Route, 0, r.attached[a.listener])
		}
		entry.Routes = append(entry.Routes, a.http)
	}
}

// looseProblems reads every object, which only a set of files is small enough for.
func (v view) looseProblems() problem.List {
	v.depend(everything)
	var loose report
	for ref, object := range v.objects {
		loose.ref = ref
		switch value := object.Value.(type) {
		case *gatewayv1.Gateway, *gatewayv1.BackendTLSPolicy:
		case *gatewayv1.ListenerSet:
			if parent := parentOfSet(value); v.objects[parent] == nil {
				loose.problems = append(loose.problems, object.Problems...)
				_ = loose.unresolved("spec.parentRef", reasonNoMatchingParent, "%s does not exist", parent)
			}
		default:
			if !isRoute(ref.Kind) {
				loose.problems = append(loose.problems, object.Problems...)
			}
		}
	}
	slices.SortStableFunc(loose.problems, func(a, b problem.Problem) int { return compareRefs(a.Object, b.Object) })
	return loose.problems
}

// VPCs returns those in which the table has endpoints.
func (r *Result) VPCs() map[string]bool {
	vpcs := make(map[string]bool)
	for _, route := range r.routes {
		for _, vpc := range route.vpcs {
			vpcs[vpc] = vpcs[vpc] || len(route.attachments) > 0
		}
	}
	maps.DeleteFunc(vpcs, func(_ string, used bool) bool { return !used })
	return vpcs
}

// Problems returns all that is wrong with the objects that Weft is responsible for.
func (r *Result) Problems() problem.List {
	all := slices.Clone(r.loose)
	for _, g := range r.gateways {
		for _, o := range g.owners() {
			all = append(all, o.problems...)
			for _, l := range o.listeners {
				if cause := r.displaced[l]; cause != nil {
					all = append(all, *cause)
				}
			}
		}
	}
	for _, route := range r.routes {
		all = append(all, route.problems...)
	}
	for _, verdict := range r.tlsVerdicts {
		all = append(all, verdict.problems...)
	}
	_, policyProblems := r.policyStatuses()
	return append(all, policyProblems...)
}
