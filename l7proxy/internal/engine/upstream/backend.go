package upstream

import (
	"cmp"
	"net/http"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const defaultBufferLimit = 32 << 10

var (
	defaultTraffic table.Traffic
	defaultBreaker = table.DefaultBreaker()
)

// ruleSettings is what a rule's backends have in common.
type ruleSettings struct {
	name   string
	sender table.Sender
	requestSettings
}

// requestSettings is the part of ruleSettings that requests read.
type requestSettings struct {
	traffic  *table.Traffic
	retry    *table.Retry
	timeouts timeouts
	limits   *table.Breaker
	breaker  *breaker
	tenant   *budget.Tenant
}

func (u *Upstream) newRuleSettings(lease *state.Lease, rule *table.Rule, limits timeouts) *ruleSettings {
	traffic := cmp.Or(rule.Traffic, &defaultTraffic)
	return &ruleSettings{name: rule.Name, sender: rule.Sender, requestSettings: requestSettings{
		traffic:  traffic,
		retry:    rule.Retry,
		timeouts: limits,
		tenant:   u.options.Budget.Tenant(lease, rule.Namespace),
		limits:   cmp.Or(traffic.Breaker, &defaultBreaker),
		breaker:  state.Get(lease, rule.Name, func() *breaker { return new(breaker) }),
	}}
}

// bufferLimit is how much of a body to keep for another try.
func (s *requestSettings) bufferLimit() int { return cmp.Or(s.traffic.BufferLimit, defaultBufferLimit) }

// backend is one rule's use of one table.Backend.
type backend struct {
	requestSettings // a copy, to spare a cache miss
	cluster         *cluster
	health          table.Health // nil without checks
	budget          *retryBudget // nil without one
	perEndpoint     []*semaphore // by member, if the breaker limits the connections to each endpoint
	turn            *atomic.Uint64
	maglev          []int32
	weights         *weights // nil unless endpoints are weighed by their reports
}

func (u *Upstream) newBackend(lease *state.Lease, settings *ruleSettings, config *table.Backend) *backend {
	key := settings.name + "|" + config.Name
	traffic := settings.traffic
	b := &backend{requestSettings: settings.requestSettings, cluster: u.cluster(lease, config, settings)}
	if config.FromOrigin {
		b.traffic = forOrigins(*traffic, config)
	}
	if traffic.Health != nil {
		b.health = traffic.Health.Watch(lease, key+"|"+senderKey(settings.sender, config), b.cluster.targets(settings.tenant.Namespace))
		publishHealth(lease, config, b.health)
	}
	if config.Budget != nil {
		b.budget = leaseBudget(lease, *config.Budget)
	}
	if settings.limits.MaxConnectionsPerEndpoint > 0 {
		for _, m := range b.cluster.members {
			connections := state.Get(lease, key+"|"+hostKey(m.Endpoint), func() *semaphore { return new(semaphore) })
			b.perEndpoint = append(b.perEndpoint, connections)
		}
	}
	switch traffic.Balancer.Algorithm {
	case table.RoundRobin:
		b.turn = state.Get(lease, key, func() *roundRobin { return new(roundRobin) }).counter()
	case table.Maglev:
		b.maglev = b.cluster.maglevTable(cmp.Or(traffic.Balancer.Hash.TableSize, table.DefaultTableSize))
	case table.LeastUtilized:
		b.weights = newWeights(lease, key, &traffic.Balancer.Utilization, b.cluster)
	}
	return b
}

// forOrigins speaks to a backend as its clients would themselves, and opens no connection ahead of them.
func forOrigins(traffic table.Traffic, config *table.Backend) *table.Traffic {
	traffic.UseClientProtocol = traffic.UseClientProtocol || config.Protocol == table.Auto && config.TLS == nil
	traffic.Connection.PreconnectPercent = 0
	traffic.Connection.PredictivePercent = 0
	return &traffic
}

// Serve implements message.Handler.
func (b *backend) Serve(req *message.Request) *message.Response {
	b.breaker.prefetch()
	noteLogin(req)
	x := newExchange(b, req)
	resp := x.run()
	if cookie := x.choice.setCookie; cookie != "" {
		resp.Header.Add("set-cookie", cookie)
	}
	if resp.Source == nil {
		x.Release()
	}
	return resp
}

// protocol returns what to speak for req.
func (b *backend) protocol(req *message.Request) table.BackendProtocol {
	switch {
	case req.Upgrade != nil, req.Method == http.MethodConnect:
		return table.HTTP1
	case b.traffic.UseClientProtocol && req.Version == message.HTTP2:
		return table.HTTP2
	case b.traffic.UseClientProtocol, b.cluster.protocol == table.Auto && loggedIn(req.Conn):
		return table.HTTP1
	}
	return b.cluster.protocol
}
