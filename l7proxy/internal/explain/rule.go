package explain

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/engine/filter"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// followRule takes the request through the rule that won, in the engine's order.
func (x *explainer) followRule(ctx context.Context, attached *gatewayapi.AttachedRule) {
	match := router.OrEverything(attached.Matches)[x.req.Route.Match]
	x.Rule = &agentapi.ExplainedRule{Origin: attached.Origin(), Hostname: x.req.Route.Hostname, Match: gatewayapi.DescribeMatch(match)}
	settings, notes := attached.Settings()
	x.Settings = settings
	x.Notes = append(x.Notes, notes...)
	rule := attached.Rule
	var lease *state.Lease
	if x.Engine != nil {
		// The table may have changed a moment ago, and the match must be one of the rule's.
		running, held := x.Engine.Running(x.req.Route.Listener, rule.Name)
		if running != nil && len(running.Matches) == len(rule.Matches) {
			rule, lease = running, held
		}
	}
	if rule.Respond != nil {
		x.answer(message.Reply(rule.Respond.Status, "", rule.Respond.Body), "since the rule is closed")
		return
	}
	x.Filters = attached.Filters()
	if _, own := x.throughFilters(rule, &rule.Filters); own != nil {
		x.answer(own, "by a filter")
		return
	}
	if rule.RequestTimeout() == nil {
		value := upstream.DefaultRequestTimeout.String() + " until the response starts"
		x.Settings = append(x.Settings, agentapi.Setting{Name: "timeouts.request", Value: value})
	}
	x.readQuotas(ctx, rule, lease)
	x.forward(rule, lease)
}

// answer makes one of the proxy's own responses the verdict.
func (x *explainer) answer(resp *message.Response, why string) {
	x.Status, x.Verdict = resp.Status, answerText(resp, why)
}

func answerText(resp *message.Response, why string) string {
	if location, redirects := resp.Header.Lookup("location"); redirects {
		return fmt.Sprintf("redirected to %s, %s", location, why)
	}
	if resp.Body == nil {
		return "answered " + why
	}
	body, _ := io.ReadAll(resp.Body) // The proxy's own bodies are in memory.
	return fmt.Sprintf("answered %s: %s", why, strings.TrimSpace(string(body)))
}

// throughFilters returns the host and target that come out of the layers of filters, or else the answer that one of them gives.
func (x *explainer) throughFilters(rule *table.Rule, layers ...*table.Filters) (receives string, own *message.Response) {
	var handler message.Handler = message.HandlerFunc(func(req *message.Request) *message.Response {
		receives = target(req)
		return new(message.Response)
	})
	for _, filters := range slices.Backward(layers) {
		inner, err := filter.Wrap(filters, rule.Matches, nil, handler)
		if err != nil {
			x.note("a filter is invalid: %v", err)
		}
		handler = filter.CORS(filters.CORS, inner)
	}
	resp := handler.Serve(clone(x.req))
	if resp.Status != 0 {
		return "", resp
	}
	return receives, nil
}

func (x *explainer) readQuotas(ctx context.Context, rule *table.Rule, lease *state.Lease) {
	perNode := false
	for _, s := range rule.Stages {
		limiter, limits := s.(stage.Limiter)
		if !limits {
			continue
		}
		quotas, err := limiter.Quotas(ctx, lease, x.req)
		if err != nil {
			x.note("the counter store does not answer: %v", err)
		}
		for _, quota := range quotas {
			described := describeQuota(quota)
			x.Quotas = append(x.Quotas, described)
			perNode = perNode || quota.Applies && !quota.Shared
			source := fmt.Sprintf("%s %s", quota.Object, quota.Field)
			switch {
			case x.Verdict != "":
			case described.Refuses:
				x.Status, x.Verdict = http.StatusTooManyRequests, "refused: the quota of "+source+" is used up"
			case err != nil && quota.Applies && quota.FailClosed:
				x.Status, x.Verdict = http.StatusInternalServerError, "refused: "+source+" denies requests that cannot be counted"
			}
		}
	}
	if perNode && x.Node != "" {
		x.note("each node counts for itself, and this is %s; ask the one that the requests arrive at", x.Node)
	}
}

func describeQuota(quota stage.Quota) agentapi.Quota {
	described := agentapi.Quota{
		Origin: agentapi.Origin{Object: quota.Object, Field: quota.Field}, Scope: "local", Applies: quota.Applies,
		Limit: quota.Rate.Limit, PeriodSeconds: int64(quota.Rate.Period / time.Second),
	}
	if quota.Global {
		described.Scope = "global"
	}
	if left := quota.Left; left != nil {
		described.Remaining = &left.Remaining
		described.ResetSeconds = stage.WholeSeconds(left.Reset)
		described.Refuses = left.Full
	}
	return described
}

// share is what becomes of the requests that one backend is picked for. A status of 0 means that they are forwarded.
type share struct {
	weight float64
	status int
	text   string
}

func (x *explainer) forward(rule *table.Rule, lease *state.Lease) {
	var shares []share
	for i, forecast := range upstream.Forecasts(lease, rule) {
		s := share{weight: forecast.Weight}
		s.status, s.text = x.describeBackend(rule, &rule.Backends[i], forecast)
		if s.weight > 0 {
			shares = append(shares, s)
		}
	}
	var total float64
	for _, s := range shares {
		total += s.weight
	}
	switch {
	case x.Verdict != "":
	case len(shares) == 0:
		x.Status, x.Verdict = http.StatusInternalServerError, "the rule has no backend with a weight"
	case len(shares) == 1:
		x.Status, x.Verdict = shares[0].status, shares[0].text
	default:
		var texts []string
		for _, s := range shares {
			texts = append(texts, fmt.Sprintf("%.3g%% %s", 100*s.weight/total, s.text))
		}
		x.Verdict = strings.Join(texts, "; ")
		if !slices.ContainsFunc(shares, func(s share) bool { return s.status != shares[0].status }) {
			x.Status = shares[0].status
		}
	}
	if slices.ContainsFunc(x.Settings, func(s agentapi.Setting) bool { return strings.HasPrefix(s.Name, "faultInjection.abort") }) {
		x.Verdict += ", unless fault injection aborts it first"
	}
}

// describeBackend adds ref to the explanation's backends, and says what becomes of the requests that it is picked for.
func (x *explainer) describeBackend(rule *table.Rule, ref *table.BackendRef, forecast upstream.Forecast) (status int, text string) {
	x.Backends = append(x.Backends, agentapi.ExplainedBackend{Weight: ref.Weight, Endpoints: []agentapi.ExplainedEndpoint{}})
	described := &x.Backends[len(x.Backends)-1]
	if ref.Backend == nil {
		return forecast.Status, "refused, since the backend reference is invalid"
	}
	name := ref.Backend.Name
	receives, own := x.throughFilters(rule, &rule.Filters, &ref.Filters)
	described.Service, described.Receives = name, receives
	if own != nil {
		return own.Status, answerText(own, "by a filter")
	}
	for i, e := range ref.Backend.Endpoints {
		described.Endpoints = append(described.Endpoints, agentapi.ExplainedEndpoint{
			RouteEndpoint: agentapi.RouteEndpoint{Vpc: e.VPC, Address: e.Address, Draining: e.Draining},
			Health:        describeHealth(forecast.Health, i),
			DeniedBy:      x.deniedBy(rule, ref.Backend, e),
		})
	}
	switch policy := denialOfAll(described.Endpoints); {
	case policy != "":
		return http.StatusServiceUnavailable, fmt.Sprintf("refused, since %s denies Gateway/%s/%s the pods of %s",
			policy, rule.Sender.Namespace, rule.Sender.Gateway, name)
	case forecast.Panicking:
		return 0, "forwarded to " + name + ", whose unhealthy endpoints are used too, since fewer are healthy than the panic threshold"
	case forecast.Status == 0:
		return 0, "forwarded to " + name
	case x.Engine == nil:
		return 0, "forwarded to " + name + ", of which the files hold no endpoint"
	}
	return forecast.Status, "refused, since " + name + " has no usable endpoint"
}

// deniedBy is empty offline, and under a Service, whose clients OVN judges.
func (x *explainer) deniedBy(rule *table.Rule, backend *table.Backend, e table.Endpoint) string {
	if x.Engine == nil || backend.FromOrigin {
		return ""
	}
	return x.Engine.DeniedBy(rule.Sender.CallTo(backend, e))
}

// denialOfAll names one of the policies, if every endpoint is denied.
func denialOfAll(endpoints []agentapi.ExplainedEndpoint) string {
	if len(endpoints) == 0 || slices.ContainsFunc(endpoints, func(e agentapi.ExplainedEndpoint) bool { return e.DeniedBy == "" }) {
		return ""
	}
	return endpoints[0].DeniedBy
}

func describeHealth(health table.Health, endpoint int) string {
	switch {
	case health == nil:
		return agentapi.EndpointUnchecked
	case health.Healthy(endpoint):
		return agentapi.EndpointHealthy
	}
	return agentapi.EndpointUnhealthy
}
