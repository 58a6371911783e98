// Package explain says what the proxy would do with a request, and why. It asks the
// proxy's own router, filters and balancer. It sends no request and charges no counter, but may
// read the shared counter store.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/engine"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Proxy is what is asked. Offline it has only a Result.
type Proxy struct {
	Result *gatewayapi.Result
	Engine *engine.Engine
	// Node is set in a cluster.
	Node string
	// BindErrors are by listener.
	BindErrors     map[string]error
	TrustedProxies []netip.Prefix
}

// explainer builds the explanation of one request.
type explainer struct {
	Proxy
	agentapi.Explanation
	req *message.Request
	// dialled is the URL's host, and hostname that of the Host header. Both are canonical.
	dialled  string
	hostname []byte
}

// candidate is what one address would do with the request.
type candidate struct {
	// siblings are all the address's listeners, and listener is the one that takes the request.
	siblings []*gatewayapi.DeclaredListener
	listener *gatewayapi.DeclaredListener
	winner   router.Entry[*gatewayapi.AttachedRule]
	outcome  router.Outcome
}

// Explain fails only for a request that makes no sense.
func (p Proxy) Explain(ctx context.Context, asked agentapi.ExplainRequest) (agentapi.Explanation, error) {
	req, err := newRequest(asked)
	if err != nil {
		return agentapi.Explanation{}, err
	}
	x := &explainer{Proxy: p, req: req, dialled: string(router.Canonical(req.Hostname()))}
	if err := addHeaders(req, asked.Headers); err != nil {
		return x.Explanation, err
	}
	x.hostname = router.Canonical(req.Hostname())
	x.Request = req.Method + " " + target(req)
	listeners := p.Result.Listeners()
	addresses, err := x.addresses(listeners, asked.Gateway)
	if err != nil {
		return x.Explanation, err
	}
	if service := x.serviceListeners(listeners, asked.Namespace); service != nil && asked.Gateway == "" {
		addresses = [][]*gatewayapi.DeclaredListener{service}
	}
	refusal := engine.Admit(req, p.TrustedProxies)
	chosen := x.choose(addresses, refusal == nil)
	if chosen.listener == nil {
		x.explainNoListener(slices.Concat(addresses...))
		return x.Explanation, nil
	}
	readsRequest := x.checkListener(chosen.listener)
	if readsRequest {
		x.route(ctx, chosen, refusal)
	}
	return x.Explanation, nil
}

// addresses groups the listeners that may be meant by where they listen. Offline, each Gateway has an address of its own.
func (x *explainer) addresses(all []*gatewayapi.DeclaredListener, gateway string) (groups [][]*gatewayapi.DeclaredListener, err error) {
	listeners := slices.DeleteFunc(slices.Clone(all), func(l *gatewayapi.DeclaredListener) bool { return l.Audience != nil })
	positions := map[string]int{}
	for _, l := range listeners {
		key := l.Parent.String()
		if len(l.Addresses) > 0 && l.Addresses[0].IsValid() {
			key = l.Addresses[0].String()
		}
		if _, known := positions[key]; !known {
			positions[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[positions[key]] = append(groups[positions[key]], l)
	}
	// keep narrows groups to those with a wanted listener, unless there is none.
	keep := func(wanted func(*gatewayapi.DeclaredListener) bool) bool {
		if !slices.ContainsFunc(listeners, wanted) {
			return false
		}
		groups = slices.DeleteFunc(groups, func(group []*gatewayapi.DeclaredListener) bool { return !slices.ContainsFunc(group, wanted) })
		return true
	}
	if gateway != "" {
		found := keep(func(l *gatewayapi.DeclaredListener) bool {
			return gateway == l.Parent.Name || gateway == l.Parent.Namespace+"/"+l.Parent.Name
		})
		if !found {
			return nil, fmt.Errorf("there is no Gateway %q with a listener of its own; 'weft gateways' lists them", gateway)
		}
	} else if local := x.req.Conn.Local.Addr(); local.IsValid() {
		keep(func(l *gatewayapi.DeclaredListener) bool { return slices.Contains(l.Addresses, local) })
	}
	return groups, nil
}

// choose prefers the address with a rule for the request, under the most specific hostname.
func (x *explainer) choose(addresses [][]*gatewayapi.DeclaredListener, routable bool) candidate {
	var candidates []candidate
	for _, siblings := range addresses {
		c := candidate{siblings: siblings, listener: x.listenerAmong(siblings)}
		if c.listener != nil {
			if routable {
				c.winner, c.outcome = x.find(c.listener)
			}
			candidates = append(candidates, c)
		}
	}
	if len(candidates) == 0 {
		return candidate{}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return slices.Compare(x.rank(b), x.rank(a)) })
	var rivals []string
	for _, other := range candidates[1:] {
		if other.winner.Value != nil || candidates[0].winner.Value == nil {
			rivals = append(rivals, other.listener.Parent.Namespace+"/"+other.listener.Parent.Name)
		}
	}
	if len(rivals) > 0 {
		x.note("other Gateways listen for this request too, at their own addresses; choose with --gateway: %s",
			strings.Join(rivals[:min(len(rivals), maxNearMisses)], ", "))
	}
	return candidates[0]
}

// rank returns the grounds for preferring c, the weightiest first.
func (x *explainer) rank(c candidate) []int {
	point := map[bool]int{true: 1}
	named := func(rule gatewayapi.AttachedRule) bool {
		pattern, _ := router.Covering(rule.Hostnames, x.hostname)
		return pattern != ""
	}
	return []int{
		point[c.winner.Value != nil],
		len(c.winner.Hostname),
		point[slices.ContainsFunc(c.listener.Rules, named)],
		len(c.listener.Hostname),
	}
}

// listenerAmong follows the engine, and offers a listener that does not serve only where no other would.
func (x *explainer) listenerAmong(siblings []*gatewayapi.DeclaredListener) *gatewayapi.DeclaredListener {
	var serving, all router.Hosts[*gatewayapi.DeclaredListener]
	for _, l := range siblings {
		if !x.isOnPort(l) {
			continue
		}
		all.Add(l.Hostname, l)
		if x.serves(l) {
			serving.Add(l.Hostname, l)
		}
	}
	return cmp.Or(serving.Best(x.hostname), all.Best(x.hostname))
}

func (x *explainer) isOnPort(l *gatewayapi.DeclaredListener) bool {
	return l.Port == x.req.Conn.Local.Port() && l.Protocol != table.UDP
}

// serves excuses a missing certificate offline, since people rarely keep Secrets beside their routes.
func (x *explainer) serves(l *gatewayapi.DeclaredListener) bool {
	return l.Fault == "" || x.Engine == nil && l.LacksCertificate
}

func (x *explainer) find(l *gatewayapi.DeclaredListener) (router.Entry[*gatewayapi.AttachedRule], router.Outcome) {
	routes := router.New[*gatewayapi.AttachedRule](len(l.Rules))
	for i, rule := range l.Rules {
		for _, hostname := range router.OrAnyHostname(rule.Hostnames) {
			routes.Add(hostname, rule.Matches, rule.TakesConnect(), &l.Rules[i])
		}
	}
	routes.Build()
	return routes.Find(x.hostname, x.req) // Without a winner, its Value is nil.
}

func (x *explainer) explainNoListener(listeners []*gatewayapi.DeclaredListener) {
	port := x.req.Conn.Local.Port()
	if len(listeners) > 0 && listeners[0].Audience != nil {
		x.Verdict = fmt.Sprintf("no route has port %d of %s as its parent, so the proxy does not see the request",
			port, listeners[0].Parent)
		return
	}
	x.Verdict = fmt.Sprintf("the proxy does not see the request: no Gateway has port %d, and the host is no Service with routes", port)
	if at := slices.IndexFunc(listeners, x.isOnPort); at >= 0 {
		x.Verdict = fmt.Sprintf("no listener on port %d takes the hostname %s", port, x.hostname)
		if listeners[at].Protocol == table.HTTP && x.req.Conn.TLS == nil {
			x.Status = http.StatusNotFound
		}
	}
	for _, l := range listeners[:min(len(listeners), maxNearMisses)] {
		x.note("listener %s of %s takes %s on port %d for %s", l.Section, l.Parent, l.Protocol, l.Port, cmp.Or(l.Hostname, "any hostname"))
	}
}

// checkListener names l in the explanation, and reports whether it would read the request. If not, the verdict says why.
func (x *explainer) checkListener(l *gatewayapi.DeclaredListener) bool {
	x.Listener = &agentapi.ExplainedListener{
		Parent: l.Parent, Name: l.Section, Protocol: string(l.Protocol), Port: l.Port, Hostname: l.Hostname,
	}
	switch {
	case !x.serves(l):
		x.Verdict = "the listener does not serve: " + l.Fault
	case x.BindErrors[l.Name] != nil:
		x.Verdict = "the listener cannot be opened on this node: " + x.BindErrors[l.Name].Error()
	case l.Protocol != table.HTTP && l.Protocol != table.HTTPS:
		x.Verdict = fmt.Sprintf("a %s listener passes the connection on without reading it; 'weft http routes' shows where", l.Protocol)
	case !strings.EqualFold(string(l.Protocol), x.req.Scheme()):
		x.Verdict = fmt.Sprintf("the listener speaks %s; use %s:// or another port", l.Protocol, strings.ToLower(string(l.Protocol)))
	case l.Fault != "":
		x.note("the listener is taken to have its certificate, though the files say: %s", l.Fault)
	}
	return x.Verdict == ""
}

func (x *explainer) route(ctx context.Context, c candidate, refusal *message.Response) {
	if c.outcome == router.Ambiguous {
		refusal = engine.AmbiguousPath()
	}
	if refusal != nil {
		x.answer(refusal, "before routing")
		return
	}
	x.Request = x.req.Method + " " + target(x.req)
	x.NearMisses = x.nearMisses(c)
	if c.winner.Value == nil {
		x.Status, x.Verdict = http.StatusNotFound, "no rule matches"
		return
	}
	x.req.Route = message.Route{Listener: c.listener.Name, Hostname: c.winner.Hostname, Rule: c.winner.Value.Name, Match: c.winner.Index}
	x.followRule(ctx, c.winner.Value)
}

func (x *explainer) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(x.Notes, text) {
		x.Notes = append(x.Notes, text)
	}
}
