package gatewayapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// Entrance is a listener whose rules still know the objects that they came from.
type Entrance struct {
	// Listener has no Routes. Where Gateways share an address and a listener, it is the first one's.
	table.Listener
	// Parent is a Gateway or, if the Listener has an Audience, a Service.
	Parent  problem.Ref
	Section string
	// Fault says why it does not serve, and LacksCertificate that nothing else is wrong.
	Fault            string
	LacksCertificate bool
	// Rules are in the table's order.
	Rules []PlacedRule
}

// PlacedRule is one rule on one listener.
type PlacedRule struct {
	*table.Rule
	Hostnames []string

	result *Result
	route  *route
	// outcome is an index into the route's, which has one for each rule of each attachment if there are policies.
	outcome int
}

// Entrances returns every listener of every Gateway, and those of the Services that routes have as parents.
func (r *Result) Entrances() (entrances []*Entrance) {
	byListener, shared := map[*listener]*Entrance{}, map[int]*Entrance{}
	for _, g := range r.gateways {
		for _, l := range g.allListeners() {
			at, served := r.served[l]
			byListener[l] = shared[at]
			if served && shared[at] != nil {
				continue
			}
			e := &Entrance{Listener: l.Listener, Parent: g.ref, Section: strings.TrimPrefix(l.Name, g.ref.Namespace+"/"+g.ref.Name+"/")}
			e.Addresses = g.addresses
			if served {
				shared[at] = e
			} else if fault := cmp.Or(l.owner.refused, r.displaced[l], l.fault(), g.addressFault); fault != nil {
				e.Fault, e.LacksCertificate = fault.Detail(), fault == l.unusable
			}
			byListener[l], entrances = e, append(entrances, e)
		}
	}
	for _, route := range r.routes {
		outcome := 0
		for _, a := range route.attachments {
			l := a.listener
			if l.Audience != nil && byListener[l] == nil {
				byListener[l] = &Entrance{Listener: l.Listener, Parent: l.gateway.ref, Section: strconv.Itoa(int(l.Port))}
				entrances = append(entrances, byListener[l])
			}
			for _, rule := range a.http.Rules {
				if e := byListener[l]; e != nil && a.stream == nil {
					e.Rules = append(e.Rules, PlacedRule{rule, a.http.Hostnames, r, route, outcome})
				}
				outcome++
			}
		}
	}
	return entrances
}

// Unattached is a route, or a rule, that asked for a Gateway and is not on it.
type Unattached struct {
	Hostnames []string
	Cause     *problem.Problem
	Route     problem.Ref
}

// UnattachedTo returns the HTTP and gRPC routes and rules that a Gateway does not have, against their wish.
func (r *Result) UnattachedTo(gateway problem.Ref) (found []Unattached) {
	for _, route := range r.routes {
		_, hostnames := routeBasics(route.object)
		for _, p := range route.parents {
			if p.gateway == nil || p.gateway.ref != gateway || route.ref.Kind != KindHTTPRoute && route.ref.Kind != KindGRPCRoute {
				continue
			}
			for _, cause := range append([]*problem.Problem{p.refused}, route.dropped...) {
				if cause != nil {
					found = append(found, Unattached{convert(hostnames, func(h gatewayv1.Hostname) string { return string(h) }), cause, route.ref})
				}
			}
		}
	}
	return found
}

func (p PlacedRule) spec() (int, ruleSpec) {
	specs := rulesOf(p.route.object)
	suffix := strings.TrimPrefix(p.Name, p.Route)
	at, err := strconv.Atoi(strings.TrimPrefix(suffix, "/rule/"))
	if err != nil {
		at = slices.IndexFunc(specs, func(spec ruleSpec) bool { return suffix == "/name/"+text(spec.Name, "") })
	}
	return at, specs[at]
}

// Origin names the rule's route and field.
func (p PlacedRule) Origin() agentapi.Origin {
	at, _ := p.spec()
	return agentapi.Origin{Object: p.route.ref, Field: index("spec.rules", at)}
}

// Filters lists the rule's filters, and then its backends'.
func (p PlacedRule) Filters() (filters []agentapi.Setting) {
	_, spec := p.spec()
	origin := p.Origin()
	add := func(field string, specs []gatewayv1.HTTPRouteFilter) {
		for i, filter := range specs {
			var members map[string]json.RawMessage
			_ = json.Unmarshal(encode(filter), &members) // An object's own encoding decodes.
			delete(members, "type")
			for _, value := range members {
				filters = append(filters, agentapi.Setting{
					Name: string(filter.Type), Value: string(value), Origin: agentapi.Origin{Object: origin.Object, Field: index(field+".filters", i)},
				})
			}
		}
	}
	add(origin.Field, spec.Filters)
	for i, ref := range spec.BackendRefs {
		add(index(origin.Field+".backendRefs", i), ref.Filters)
	}
	return filters
}

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // API types always encode.
	return data
}

// Settings lists what the route and the policies set for the rule. The notes say what is wrong, or has no effect.
func (p PlacedRule) Settings() (settings []agentapi.Setting, notes []string) {
	_, spec := p.spec()
	origin := p.Origin()
	own := func(name string, value json.RawMessage) {
		settings = append(settings, policy.Leaves(name, value, agentapi.Origin{Object: origin.Object, Field: origin.Field + "." + name})...)
	}
	if p.Respond == nil {
		own("timeouts", encode(spec.Timeouts))
		own("retry", encode(spec.Retry))
		own("sessionPersistence", encode(spec.SessionPersistence))
		settings = append(settings, p.tlsSettings()...)
	}
	if site := p.site(); site != nil {
		given, remarks := p.result.policies.Explain(site, p.Rule)
		settings, notes = append(settings, given...), remarks
	}
	for _, fault := range p.route.problems {
		if strings.HasPrefix(fault.Field, origin.Field) {
			notes = append(notes, fault.Error())
		}
	}
	return settings, notes
}

func (p PlacedRule) site() *policy.Site {
	if p.outcome >= len(p.route.outcomes) {
		return nil
	}
	return p.route.outcomes[p.outcome].Site()
}

func (p PlacedRule) tlsSettings() (settings []agentapi.Setting) {
	for _, verdict := range p.result.tlsVerdicts {
		inForce := func(ref table.BackendRef) bool {
			return ref.Backend != nil && ref.Backend.TLS != nil && verdict.policy.config != nil && ref.Backend.TLS.ServerName == verdict.policy.config.ServerName &&
				slices.ContainsFunc(verdict.targets, func(t tlsTargetVerdict) bool {
					return t.refused == nil && strings.HasPrefix(ref.Backend.Name, t.service.Namespace+"/"+t.service.Name+":")
				})
		}
		if object, ok := verdict.policy.object.(*gatewayv1.BackendTLSPolicy); ok && slices.ContainsFunc(p.Backends, inForce) {
			settings = append(settings, policy.Leaves("tls.validation", encode(object.Spec.Validation), agentapi.Origin{Object: verdict.ref, Field: "spec.validation"})...)
		}
	}
	return settings
}

// DescribeMatch puts a match in words.
func DescribeMatch(match table.Match) string { return describeMatch(match) }
