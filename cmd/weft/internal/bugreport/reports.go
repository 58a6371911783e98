package bugreport

import (
	"context"
	"regexp"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
)

// doctorWaits is how many timeouts the doctor may run into one after another. Together they must fit in a source's.
const doctorWaits = 6

// reports are those of the agent and the proxy.
func (c *collection) reports() []Source {
	raw := func(client *agentapi.Client, file, path string) Source {
		return Source{file, func(ctx context.Context) ([]byte, error) { return client.Read(ctx, path) }}
	}
	return []Source{
		typed("doctor.json", func(ctx context.Context) (agentapi.Diagnosis, error) {
			return c.Agent.Doctor(ctx, agentapi.DoctorRequest{Timeout: c.Timeout / doctorWaits})
		}),
		raw(c.Agent, "status.json", "/v1/status"),
		raw(c.Agent, "vpcs.json", "/v1/vpcs"),
		raw(c.Agent, "pods.json", "/v1/pods"),
		raw(c.Agent, "fastpath.json", "/v1/fastpath"),
		raw(c.Agent, "services.json", agentapi.ServicesPath),
		raw(c.Agent, "egress.json", agentapi.EgressPath),
		raw(c.Agent, "bfd.json", "/v1/bfd"),
		raw(c.Agent, "bgp.json", "/v1/bgp"),
		raw(c.Agent, "metrics.txt", "/metrics"),
		raw(c.Proxy, "proxy-metrics.txt", "/metrics"),
		raw(c.Proxy, "gateways.json", agentapi.GatewaysPath),
		typed("http-routes.json", c.httpRoutes),
		typed("routes.json", c.routing),
		{"agent.log", func(ctx context.Context) ([]byte, error) {
			lines, err := agentapi.Get[[]string](ctx, c.Agent, agentapi.LogPath)
			return []byte(strings.Join(append(lines, ""), "\n")), err
		}},
		{"goroutines.txt", func(ctx context.Context) ([]byte, error) {
			stacks, err := agentapi.Get[string](ctx, c.Agent, agentapi.GoroutinesPath)
			return []byte(stacks), err
		}},
	}
}

func typed[T any](file string, read func(context.Context) (T, error)) Source {
	return Source{file, func(ctx context.Context) ([]byte, error) {
		report, err := read(ctx)
		if err != nil {
			return nil, err
		}
		return encode(report), nil
	}}
}

func (c *collection) routing(ctx context.Context) (all []agentapi.Routing, err error) {
	vpcs, err := c.Agent.Vpcs(ctx)
	for _, vpc := range vpcs {
		if routing, err := c.Agent.Routing(ctx, vpc.Name); err == nil { // A Vpc may have gone meanwhile.
			all = append(all, routing)
		}
	}
	return all, err
}

var (
	matchedValues = regexp.MustCompile(`(?s)( (?:header|query) [^=~]*[=~]).*`)
	quotedValues  = regexp.MustCompile("(?s)[\"`].*[\"`]")
)

// httpRoutes masks values by their place, since without the API server the redactor has not seen the objects.
func (c *collection) httpRoutes(ctx context.Context) ([]agentapi.Route, error) {
	routes, err := agentapi.Get[[]agentapi.Route](ctx, c.Proxy, agentapi.RoutesPath)
	for _, route := range routes {
		for _, rule := range route.Rules {
			for i, match := range rule.Matches {
				rule.Matches[i] = matchedValues.ReplaceAllString(match, "${1}"+mask)
			}
		}
		for i, problem := range route.Problems {
			route.Problems[i] = quotedValues.ReplaceAllString(problem, mask)
		}
	}
	return routes, err
}
