package engine

import (
	"net/http"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/filter"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
)

var defaultUpgrades = []string{"websocket"}

// rule is a table.Rule made into a chain of handlers.
type rule struct {
	name         string
	lease        *state.Lease
	handler      message.Handler
	upgrades     []string
	takesConnect bool
	stats        *routeStats
	tenant       *budget.Tenant
}

func (e *Engine) compileRule(config *table.Rule) *rule {
	r := &rule{name: config.Name, lease: e.store.NewLease(), upgrades: defaultUpgrades}
	if config.Traffic != nil && config.Traffic.Upgrades != nil {
		r.upgrades = config.Traffic.Upgrades
	}
	r.tenant = e.config.Budget.Tenant(r.lease, config.Namespace)
	r.takesConnect = config.TakesConnect()
	r.stats = e.metrics.route(r.lease, config.Route)

	handler := e.withFilters(r.lease, config, &config.Filters, e.destination(r.lease, config))
	handler = withStages(r.lease, config.Stages, handler)
	handler = filter.CORS(config.Filters.CORS, handler)
	r.handler = withStages(r.lease, config.OuterStages, handler)
	return r
}

func (e *Engine) destination(lease *state.Lease, config *table.Rule) message.Handler {
	if config.Respond != nil {
		return respond(*config.Respond)
	}
	return e.upstream.Forward(lease, config, func(ref *table.BackendRef, next message.Handler) message.Handler {
		return filter.CORS(ref.Filters.CORS, e.withFilters(lease, config, &ref.Filters, next))
	})
}

func respond(config table.DirectResponse) message.Handler {
	var failure message.Failure
	if config.Status >= http.StatusInternalServerError {
		failure = message.InvalidConfig
	}
	body := []byte(config.Body) // shared, since nobody would pay for a copy
	return message.HandlerFunc(func(*message.Request) *message.Response {
		return message.ReplyBytes(config.Status, failure, body)
	})
}

func (e *Engine) withFilters(lease *state.Lease, config *table.Rule, filters *table.Filters, next message.Handler) message.Handler {
	handler, err := filter.Wrap(filters, config.Matches, func(backend *table.Backend) message.Handler {
		mirror := &table.Rule{
			Name: config.Name + "/mirror/" + backend.Name, Namespace: config.Namespace, Sender: config.Sender,
			Timeouts: table.Timeouts{MaxStream: upstream.DefaultRequestTimeout}, // no client would end it
			Backends: []table.BackendRef{{Weight: 1, Backend: backend}},
		}
		return e.upstream.Forward(lease, mirror, nil)
	}, next)
	if err != nil {
		e.config.Logger.Error("a filter is invalid, so its requests get 500", "rule", config.Name, "error", err)
	}
	return handler
}

func withStages(lease *state.Lease, stages []table.Stage, next message.Handler) message.Handler {
	for _, stage := range slices.Backward(stages) {
		next = stage.Build(lease, next)
	}
	return next
}

func (r *rule) serve(req *message.Request) *message.Response {
	// A prefetch: with thousands of routes the counters are seldom in the CPU's cache. This miss overlaps that on the backend's settings.
	r.stats.retries.Load()
	var resp *message.Response
	if r.admitsUpgrade(req) {
		resp = r.handler.Serve(req)
	} else {
		resp = message.Reply(http.StatusForbidden, message.UpgradeRefused, "upgrade not allowed")
	}
	r.stats.count(req, resp)
	return resp
}

// admitsUpgrade takes from req an offer that can be passed over.
func (r *rule) admitsUpgrade(req *message.Request) bool {
	if req.Upgrade == nil || r.allowsUpgrade(req.Upgrade) {
		return true
	}
	if isOptionalUpgrade(req.Upgrade) {
		req.Upgrade = nil
	}
	return req.Upgrade == nil
}

func (r *rule) allowsUpgrade(protocol []byte) bool {
	// After h2c the client could send the backend requests that no route has seen.
	return !message.EqualFold(protocol, "h2c") &&
		slices.ContainsFunc(r.upgrades, func(name string) bool { return message.EqualFold(protocol, name) })
}

// isOptionalUpgrade knows the offers that common clients make on ordinary requests, and that can be passed over.
func isOptionalUpgrade(protocol []byte) bool {
	return message.EqualFold(protocol, "h2c") || (len(protocol) > 4 && message.EqualFold(protocol[:4], "tls/"))
}
