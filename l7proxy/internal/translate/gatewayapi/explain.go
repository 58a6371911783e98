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

// DeclaredListener is a listener as its objects declare it, whether or not it serves, with rules that know their origin.
type DeclaredListener struct {
	// Listener has no Routes. Where Gateways share an address and a listener, it is the first one's.
	table.Listener
	// Parent is a Gateway or, if the Listener has an Audience, a Service.
	Parent  problem.Ref
	Section string
	// Fault says why it does not serve, and LacksCertificate that nothing else is wrong.
	Fault            string
	LacksCertificate bool
	// Rules are in the table's order.
	Rules []AttachedRule
}

// AttachedRule is one rule on one listener.
type AttachedRule struct {
	*table.Rule
	Hostnames []string

	result *Result
	route  *route
	// outcome is an index into the route's, which has one for each rule of each attachment if there are policies.
	outcome int
}

// Listeners returns every listener of every Gateway, and those of the Services that routes have as parents.
func (r *Result) Listeners() (listeners []*DeclaredListener) {
	byListener := map[*listener]*DeclaredListener{}
	shared := map[int]*DeclaredListener{} // by index in the table
	for _, g := range r.gateways {
		for _, l := range g.allListeners() {
			at, served := r.served[l]
			byListener[l] = shared[at]
			if served && shared[at] != nil {
				continue
			}
			section := strings.TrimPrefix(l.Name, g.ref.Namespace+"/"+g.ref.Name+"/")
			declared := &DeclaredListener{Listener: l.Listener, Parent: g.ref, Section: section}
			declared.Addresses = g.addresses
			if served {
				shared[at] = declared
			} else if fault := cmp.Or(l.owner.refused, r.displaced[l], l.fault(), g.addressFault); fault != nil {
				declared.Fault = fault.Detail()
				declared.LacksCertificate = fault == l.unusable
			}
			byListener[l] = declared
			listeners = append(listeners, declared)
		}
	}
	for _, route := range r.routes {
		outcome := 0
		for _, a := range route.attachments {
			l := a.listener
			if l.Audience != nil && byListener[l] == nil {
				byListener[l] = &DeclaredListener{Listener: l.Listener, Parent: l.gateway.ref, Section: strconv.Itoa(int(l.Port))}
				listeners = append(listeners, byListener[l])
			}
			for _, rule := range a.http.Rules {
				if declared := byListener[l]; declared != nil && a.stream == nil {
					declared.Rules = append(declared.Rules, AttachedRule{rule, a.http.Hostnames, r, route, outcome})
				}
				outcome++
			}
		}
	}
	return listeners
}

// Unattached is a route, or a rule, that asked for a Gateway and is not on it.
type Unattached struct {
	Hostnames []string
	Cause     *problem.Problem
	Route     problem.Ref
}

// UnattachedTo returns the HTTP and gRPC routes and rules that name a Gateway as their parent and are not on it.
func (r *Result) UnattachedTo(gateway problem.Ref) (found []Unattached) {
	for _, route := range r.routes {
		if route.ref.Kind != KindHTTPRoute && route.ref.Kind != KindGRPCRoute {
			continue
		}
		_, hostnames := routeBasics(route.object)
		for _, p := range route.parents {
			if p.gateway == nil || p.gateway.ref != gateway {
				continue
			}
			for _, cause := range append([]*problem.Problem{p.refused}, route.dropped...) {
				if cause != nil {
					names := convert(hostnames, func(h gatewayv1.Hostname) string { return string(h) })
					found = append(found, Unattached{names, cause, route.ref})
				}
			}
		}
	}
	return found
}

func (a AttachedRule) spec() (int, ruleSpec) {
	specs := rulesOf(a.route.object)
	suffix := strings.TrimPrefix(a.Name, a.Route)
	at, err := strconv.Atoi(strings.TrimPrefix(suffix, "/rule/"))
	if err != nil {
		at = slices.IndexFunc(specs, func(spec ruleSpec) bool { return suffix == "/name/"+text(spec.Name, "") })
	}
	return at, specs[at]
}

// Origin names the rule's route and field.
func (a AttachedRule) Origin() agentapi.Origin {
	at, _ := a.spec()
	return agentapi.Origin{Object: a.route.ref, Field: index("spec.rules", at)}
}

// Filters lists the rule's filters, and then its backends'.
func (a AttachedRule) Filters() (filters []agentapi.Setting) {
	_, spec := a.spec()
	origin := a.Origin()
	add := func(field string, specs []gatewayv1.HTTPRouteFilter) {
		for i, filter := range specs {
			var members map[string]json.RawMessage
			_ = json.Unmarshal(encode(filter), &members) // An object's own encoding decodes.
			delete(members, "type")
			for _, value := range members {
				filters = append(filters, agentapi.Setting{
					Name: string(filter.Type), Value: string(value),
					Origin: agentapi.Origin{Object: origin.Object, Field: index(field+".filters", i)},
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
func (a AttachedRule) Settings() (settings []agentapi.Setting, notes []string) {
	_, spec := a.spec()
	origin := a.Origin()
	own := func(name string, value json.RawMessage) {
		field := agentapi.Origin{Object: origin.Object, Field: origin.Field + "." + name}
		settings = append(settings, policy.Leaves(name, value, field)...)
	}
	if a.Respond == nil {
		own("timeouts", encode(spec.Timeouts))
		own("retry", encode(spec.Retry))
		own("sessionPersistence", encode(spec.SessionPersistence))
		settings = append(settings, a.tlsSettings()...)
	}
	if site := a.site(); site != nil {
		given, remarks := a.result.policies.Explain(site, a.Rule)
		settings = append(settings, given...)
		notes = remarks
	}
	for _, fault := range a.route.problems {
		if strings.HasPrefix(fault.Field, origin.Field) {
			notes = append(notes, fault.Error())
		}
	}
	return settings, notes
}

func (a AttachedRule) site() *policy.Site {
	if a.outcome >= len(a.route.outcomes) {
		return nil
	}
	return a.route.outcomes[a.outcome].Site()
}

func (a AttachedRule) tlsSettings() (settings []agentapi.Setting) {
	for _, verdict := range a.result.tlsVerdicts {
		object, ok := verdict.policy.object.(*gatewayv1.BackendTLSPolicy)
		if ok && slices.ContainsFunc(a.Backends, verdict.inForceOn) {
			origin := agentapi.Origin{Object: verdict.ref, Field: "spec.validation"}
			settings = append(settings, policy.Leaves("tls.validation", encode(object.Spec.Validation), origin)...)
		}
	}
	return settings
}

func (v *tlsVerdict) inForceOn(ref table.BackendRef) bool {
	backend, config := ref.Backend, v.policy.config
	if backend == nil || backend.TLS == nil || config == nil || backend.TLS.ServerName != config.ServerName {
		return false
	}
	return slices.ContainsFunc(v.targets, func(t tlsTargetVerdict) bool {
		return t.refused == nil && strings.HasPrefix(backend.Name, t.service.Namespace+"/"+t.service.Name+":")
	})
}

// DescribeMatch puts a match in words.
func DescribeMatch(match table.Match) string { return describeMatch(match) }
