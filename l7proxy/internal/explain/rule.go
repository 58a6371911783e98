package explain

import (
	"cmp"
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
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// follow takes the request through the rule that won, in the engine's order.
func (q *inquiry) follow(ctx context.Context, placed *gatewayapi.PlacedRule) {
	q.Rule = &agentapi.ExplainedRule{Origin: placed.Origin(), Hostname: q.req.Route.Hostname, Match: gatewayapi.DescribeMatch(matchesOf(placed)[q.req.Route.Match])}
	settings, notes := placed.Settings()
	q.Settings, q.Notes = settings, append(q.Notes, notes...)
	rule, lease := placed.Rule, (*state.Lease)(nil)
	if q.Engine != nil {
		// The table may have changed a moment ago, and the match must be one of the rule's.
		if running, held := q.Engine.Running(q.req.Route.Listener, rule.Name); running != nil && len(running.Matches) == len(rule.Matches) {
			rule, lease = running, held
		}
	}
	if rule.Respond != nil {
		q.answer(message.Reply(rule.Respond.Status, "", rule.Respond.Body), "since the rule is closed")
		return
	}
	q.Filters = placed.Filters()
	if _, own := throughFilters(clone(q.req), rule, &rule.Filters); own != nil {
		q.answer(own, "by a filter")
		return
	}
	if rule.Timeouts.Request == nil && (rule.Timeouts.BackendRequest == nil || rule.Retry != nil) {
		q.Settings = append(q.Settings, agentapi.Setting{Name: "timeouts.request", Value: upstream.DefaultRequestTimeout.String()})
	}
	q.readQuotas(ctx, rule, lease)
	q.forward(rule, lease)
}

// answer makes one of the proxy's own responses the verdict.
func (q *inquiry) answer(resp *message.Response, why string) {
	q.Status, q.Verdict = resp.Status, answerText(resp, why)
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
func throughFilters(req *message.Request, rule *table.Rule, layers ...*table.Filters) (receives string, own *message.Response) {
	var handler message.Handler = message.HandlerFunc(func(req *message.Request) *message.Response {
		receives = target(req)
		return new(message.Response)
	})
	for _, filters := range slices.Backward(layers) {
		if err := filter.Check(filters); err != nil {
			return "", message.Reply(http.StatusInternalServerError, message.InvalidConfig, err.Error())
		}
		quiet := *filters
		quiet.Mirrors = nil
		handler = filter.CORS(quiet.CORS, filter.Wrap(&quiet, rule.Matches, nil, handler))
	}
	if resp := handler.Serve(req); resp.Status != 0 {
		return "", resp
	}
	return receives, nil
}

func (q *inquiry) readQuotas(ctx context.Context, rule *table.Rule, lease *state.Lease) {
	perNode := false
	for _, s := range rule.Stages {
		limiter, limits := s.(stage.Limiter)
		if !limits {
			continue
		}
		quotas, err := limiter.Quotas(ctx, lease, q.req)
		if err != nil {
			q.note("the counter store does not answer: %v", err)
		}
		for _, quota := range quotas {
			described := describeQuota(quota)
			q.Quotas, perNode = append(q.Quotas, described), perNode || quota.Applies && !quota.Shared
			source := fmt.Sprintf("%s %s", quota.Object, quota.Field)
			switch {
			case q.Verdict != "":
			case described.Refuses:
				q.Status, q.Verdict = http.StatusTooManyRequests, "refused: the quota of "+source+" is used up"
			case err != nil && quota.Applies && quota.FailClosed:
				q.Status, q.Verdict = http.StatusInternalServerError, "refused: "+source+" denies requests that cannot be counted"
			}
		}
	}
	if perNode && q.Node != "" {
		q.note("each node counts for itself, and this is %s; ask the one that the requests arrive at", q.Node)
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
		described.Remaining, described.ResetSeconds = &left.Remaining, int64((left.Reset+time.Second-1)/time.Second)
		described.Refuses = left.Full && quota.Mode != counter.Shadow
	}
	return described
}

// share is what becomes of the requests that one backend is picked for. A status of 0 means that they are forwarded.
type share struct {
	weight float64
	status int
	text   string
	// usable counts those of the endpoints that are not unhealthy.
	usable, endpoints int
}

// passOnFailing gives the weight of backends whose endpoints all fail to those with a healthy one, as the engine does.
func passOnFailing(shares []share, panicThreshold int) []share {
	var usable, endpoints int
	var sound, failing float64
	for _, s := range shares {
		usable, endpoints = usable+s.usable, endpoints+s.endpoints
		if s.usable > 0 {
			sound += s.weight
		} else if s.endpoints > 0 {
			failing += s.weight
		}
	}
	if usable == 0 || usable*100 < panicThreshold*endpoints {
		return shares
	}
	for i, s := range shares {
		if s.usable > 0 {
			shares[i].weight += failing * s.weight / sound
		}
	}
	return slices.DeleteFunc(shares, func(s share) bool { return s.usable == 0 && s.endpoints > 0 })
}

func (q *inquiry) forward(rule *table.Rule, lease *state.Lease) {
	var shares []share
	for i := range rule.Backends {
		if s := q.describeBackend(rule, &rule.Backends[i], lease); s.weight > 0 {
			shares = append(shares, s)
		}
	}
	shares = passOnFailing(shares, cmp.Or(rule.Traffic, &table.Traffic{}).PanicThreshold)
	var total float64
	for _, s := range shares {
		total += s.weight
	}
	switch {
	case q.Verdict != "":
	case len(shares) == 0:
		q.Status, q.Verdict = http.StatusInternalServerError, "the rule has no backend with a weight"
	case len(shares) == 1:
		q.Status, q.Verdict = shares[0].status, shares[0].text
	default:
		var texts []string
		for _, s := range shares {
			texts = append(texts, fmt.Sprintf("%.3g%% %s", 100*s.weight/total, s.text))
		}
		q.Verdict = strings.Join(texts, "; ")
		if !slices.ContainsFunc(shares, func(s share) bool { return s.status != shares[0].status }) {
			q.Status = shares[0].status
		}
	}
	if slices.ContainsFunc(q.Settings, func(s agentapi.Setting) bool { return strings.HasPrefix(s.Name, "faultInjection.abort") }) {
		q.Verdict += ", unless fault injection aborts it first"
	}
}

func (q *inquiry) describeBackend(rule *table.Rule, ref *table.BackendRef, lease *state.Lease) share {
	described := agentapi.ExplainedBackend{Weight: ref.Weight, Endpoints: []agentapi.ExplainedEndpoint{}}
	defer func() { q.Backends = append(q.Backends, described) }()
	weight := float64(ref.Weight)
	if ref.Backend == nil {
		return share{weight: weight, status: http.StatusInternalServerError, text: "refused, since the backend reference is invalid"}
	}
	var own *message.Response
	described.Service = ref.Backend.Name
	described.Receives, own = throughFilters(clone(q.req), rule, &rule.Filters, &ref.Filters)
	if own != nil {
		return share{weight: weight, status: own.Status, text: answerText(own, "by a filter")}
	}
	var health table.Health
	if lease != nil {
		health = upstream.HealthOf(lease, ref.Backend)
	}
	// Endpoints that drain take new requests only when all do.
	anyReady := slices.ContainsFunc(ref.Backend.Endpoints, func(e table.Endpoint) bool { return !e.Draining })
	usable, all := 0, 0
	for i, e := range ref.Backend.Endpoints {
		verdict := agentapi.EndpointUnchecked
		if health != nil {
			verdict = map[bool]string{true: agentapi.EndpointHealthy, false: agentapi.EndpointUnhealthy}[health.Healthy(i)]
		}
		if !e.Draining || !anyReady {
			all++
			if verdict != agentapi.EndpointUnhealthy {
				usable++
			}
		}
		described.Endpoints = append(described.Endpoints, agentapi.ExplainedEndpoint{
			RouteEndpoint: agentapi.RouteEndpoint{Vpc: e.VPC, Address: e.Address, Draining: e.Draining}, Health: verdict,
		})
	}
	text := "forwarded to " + ref.Backend.Name
	switch {
	case usable*100 < cmp.Or(rule.Traffic, &table.Traffic{}).PanicThreshold*all:
		text += ", whose unhealthy endpoints are used too, since fewer are healthy than the panic threshold"
	case usable == 0 && q.Engine == nil:
		text += ", of which the files hold no endpoint"
	case usable == 0:
		return share{weight, http.StatusServiceUnavailable, "refused, since " + ref.Backend.Name + " has no usable endpoint", usable, all}
	}
	return share{weight, 0, text, usable, all}
}
