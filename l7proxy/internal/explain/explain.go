// Package explain says what the proxy would do with a request, and why. It runs
// the proxy's own router and filters, sends nothing and charges no counter.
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

// inquiry is one explanation in the making.
type inquiry struct {
	Proxy
	agentapi.Explanation
	req *message.Request
	// dialled is the URL's host, and hostname that of the Host header. Both are canonical.
	dialled  string
	hostname []byte
}

// candidate is what one address would do with the request.
type candidate struct {
	// siblings are all the address's listeners, and entrance is the one that takes the request.
	siblings []*gatewayapi.Entrance
	entrance *gatewayapi.Entrance
	winner   router.Entry[*gatewayapi.PlacedRule]
}

// Explain fails only for a request that makes no sense.
func (p Proxy) Explain(ctx context.Context, asked agentapi.ExplainRequest) (agentapi.Explanation, error) {
	req, err := newRequest(asked)
	if err != nil {
		return agentapi.Explanation{}, err
	}
	q := &inquiry{Proxy: p, req: req, dialled: string(router.Canonical(req.Hostname()))}
	if err := addHeaders(req, asked.Headers); err != nil {
		return q.Explanation, err
	}
	q.hostname = router.Canonical(req.Hostname())
	q.Request = req.Method + " " + target(req)
	entrances := p.Result.Entrances()
	addresses, err := q.addresses(entrances, asked.Gateway)
	if err != nil {
		return q.Explanation, err
	}
	if service := q.serviceListeners(entrances, asked.Namespace); service != nil && asked.Gateway == "" {
		addresses = [][]*gatewayapi.Entrance{service}
	}
	refusal := engine.Admit(req, p.TrustedProxies)
	chosen := q.choose(addresses, refusal == nil)
	if chosen.entrance == nil {
		q.explainNoListener(slices.Concat(addresses...))
	} else if q.enter(chosen.entrance) {
		q.route(ctx, chosen, refusal)
	}
	return q.Explanation, nil
}

// addresses groups the listeners that may be meant by where they listen. Offline, each Gateway has an address of its own.
func (q *inquiry) addresses(all []*gatewayapi.Entrance, gateway string) (groups [][]*gatewayapi.Entrance, err error) {
	entrances := slices.DeleteFunc(slices.Clone(all), func(e *gatewayapi.Entrance) bool { return e.Audience != nil })
	positions := map[string]int{}
	for _, e := range entrances {
		key := e.Parent.String()
		if len(e.Addresses) > 0 && e.Addresses[0].IsValid() {
			key = e.Addresses[0].String()
		}
		if _, known := positions[key]; !known {
			positions[key], groups = len(groups), append(groups, nil)
		}
		groups[positions[key]] = append(groups[positions[key]], e)
	}
	keep := func(wanted func(*gatewayapi.Entrance) bool) bool {
		found := slices.ContainsFunc(entrances, wanted)
		groups = slices.DeleteFunc(groups, func(group []*gatewayapi.Entrance) bool { return found && !slices.ContainsFunc(group, wanted) })
		return found
	}
	if gateway != "" {
		if !keep(func(e *gatewayapi.Entrance) bool {
			return gateway == e.Parent.Name || gateway == e.Parent.Namespace+"/"+e.Parent.Name
		}) {
			return nil, fmt.Errorf("there is no Gateway %q with a listener of its own; 'weft gateways' lists them", gateway)
		}
	} else if local := q.req.Conn.Local.Addr(); local.IsValid() {
		keep(func(e *gatewayapi.Entrance) bool { return slices.Contains(e.Addresses, local) })
	}
	return groups, nil
}

// choose prefers the address with a rule for the request, under the most specific hostname.
func (q *inquiry) choose(addresses [][]*gatewayapi.Entrance, routable bool) candidate {
	var candidates []candidate
	for _, siblings := range addresses {
		if c := (candidate{siblings: siblings, entrance: q.listenerAmong(siblings)}); c.entrance != nil {
			if routable {
				c.winner = q.find(c.entrance)
			}
			candidates = append(candidates, c)
		}
	}
	if len(candidates) == 0 {
		return candidate{}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return slices.Compare(q.merit(b), q.merit(a)) })
	var rivals []string
	for _, other := range candidates[1:] {
		if other.winner.Value != nil || candidates[0].winner.Value == nil {
			rivals = append(rivals, other.entrance.Parent.Namespace+"/"+other.entrance.Parent.Name)
		}
	}
	if len(rivals) > 0 {
		q.note("other Gateways listen for this request too, at their own addresses; choose with --gateway: %s", strings.Join(rivals[:min(len(rivals), maxNearMisses)], ", "))
	}
	return candidates[0]
}

func (q *inquiry) merit(c candidate) []int {
	point := map[bool]int{true: 1}
	named := func(rule gatewayapi.PlacedRule) bool {
		pattern, _ := router.Covering(rule.Hostnames, q.hostname)
		return pattern != ""
	}
	return []int{point[c.winner.Value != nil], len(c.winner.Hostname), point[slices.ContainsFunc(c.entrance.Rules, named)], len(c.entrance.Hostname)}
}

// listenerAmong follows the engine, and offers a listener that does not serve only where no other would.
func (q *inquiry) listenerAmong(siblings []*gatewayapi.Entrance) *gatewayapi.Entrance {
	var serving, all router.Hosts[*gatewayapi.Entrance]
	for _, e := range siblings {
		if e.Port != q.req.Conn.Local.Port() || e.Protocol == table.UDP {
			continue
		}
		all.Add(e.Hostname, e)
		if q.serves(e) {
			serving.Add(e.Hostname, e)
		}
	}
	return cmp.Or(serving.Best(q.hostname), all.Best(q.hostname))
}

// serves excuses a missing certificate offline, since people rarely keep Secrets beside their routes.
func (q *inquiry) serves(e *gatewayapi.Entrance) bool {
	return e.Fault == "" || q.Engine == nil && e.LacksCertificate
}

func (q *inquiry) find(e *gatewayapi.Entrance) router.Entry[*gatewayapi.PlacedRule] {
	routes := router.New[*gatewayapi.PlacedRule](len(e.Rules))
	for i, rule := range e.Rules {
		connect := rule.Traffic != nil && slices.ContainsFunc(rule.Traffic.Upgrades, func(name string) bool { return strings.EqualFold(name, http.MethodConnect) })
		hostnames := rule.Hostnames
		if len(hostnames) == 0 {
			hostnames = []string{""}
		}
		for _, hostname := range hostnames {
			routes.Add(hostname, rule.Matches, connect, &e.Rules[i])
		}
	}
	routes.Seal()
	winner, _ := routes.Find(q.hostname, q.req) // Without one, its Value is nil.
	return winner
}

func (q *inquiry) explainNoListener(entrances []*gatewayapi.Entrance) {
	port := q.req.Conn.Local.Port()
	if len(entrances) > 0 && entrances[0].Audience != nil {
		q.Verdict = fmt.Sprintf("no route has port %d of %s as its parent, so the proxy does not see the request", port, entrances[0].Parent)
		return
	}
	q.Verdict = fmt.Sprintf("the proxy does not see the request: no Gateway has port %d, and the host is no Service with routes", port)
	if at := slices.IndexFunc(entrances, func(e *gatewayapi.Entrance) bool { return e.Port == port && e.Protocol != table.UDP }); at >= 0 {
		q.Verdict = fmt.Sprintf("no listener on port %d takes the hostname %s", port, q.hostname)
		if entrances[at].Protocol == table.HTTP && q.req.Conn.TLS == nil {
			q.Status = http.StatusNotFound
		}
	}
	for _, e := range entrances[:min(len(entrances), maxNearMisses)] {
		q.note("listener %s of %s takes %s on port %d for %s", e.Section, e.Parent, e.Protocol, e.Port, cmp.Or(e.Hostname, "any hostname"))
	}
}

// enter reports whether the listener would read the request.
func (q *inquiry) enter(e *gatewayapi.Entrance) bool {
	q.Listener = &agentapi.ExplainedListener{Parent: e.Parent, Name: e.Section, Protocol: string(e.Protocol), Port: e.Port, Hostname: e.Hostname}
	switch {
	case !q.serves(e):
		q.Verdict = "the listener does not serve: " + e.Fault
	case q.BindErrors[e.Name] != nil:
		q.Verdict = "the listener cannot be opened on this node: " + q.BindErrors[e.Name].Error()
	case e.Protocol != table.HTTP && e.Protocol != table.HTTPS:
		q.Verdict = fmt.Sprintf("a %s listener passes the connection on without reading it; 'weft http routes' shows where", e.Protocol)
	case !strings.EqualFold(string(e.Protocol), q.req.Scheme()):
		q.Verdict = fmt.Sprintf("the listener speaks %s; use %s:// or another port", e.Protocol, strings.ToLower(string(e.Protocol)))
	case e.Fault != "":
		q.note("the listener is taken to have its certificate, though the files say: %s", e.Fault)
	}
	return q.Verdict == ""
}

func (q *inquiry) route(ctx context.Context, c candidate, refusal *message.Response) {
	if refusal != nil {
		q.answer(refusal, "before routing")
		return
	}
	q.Request = q.req.Method + " " + target(q.req)
	q.NearMisses = q.nearMisses(c)
	if c.winner.Value == nil {
		q.Status, q.Verdict = http.StatusNotFound, "no rule matches"
		return
	}
	q.req.Route = message.Route{Listener: c.entrance.Name, Hostname: c.winner.Hostname, Rule: c.winner.Value.Name, Match: c.winner.Index}
	q.follow(ctx, c.winner.Value)
}

func (q *inquiry) note(format string, args ...any) {
	q.Notes = append(q.Notes, fmt.Sprintf(format, args...))
}
