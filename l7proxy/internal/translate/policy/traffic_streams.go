package policy

import (
	"encoding/json"
	"slices"
	"strings"
)

// The fields that do nothing for any TLS, TCP or UDP route, and those that need a connection.
var (
	httpOnlyFields = []string{
		"compression", "compressor", "connection.bufferLimit", "faultInjection", "http2", "httpUpgrade",
		"loadBalancer.consistentHash.cookie", "loadBalancer.consistentHash.header", "loadBalancer.consistentHash.headers",
		"loadBalancer.consistentHash.queryParams", "loadBalancer.backendUtilization",
		"loadBalancer.endpointOverride", "rateLimit", "requestBuffer", "responseOverride", "retry", "telemetry",
		"timeout.http.maxStreamDuration", "timeout.http.requestTimeout", "useClientProtocol",
	}
	connectionOnlyFields = []string{"circuitBreaker", "connection", "healthCheck.passive", "proxyProtocol", "tcpKeepalive", "timeout"}
)

const kindUDPRoute = "UDPRoute"

var streamKinds = []string{"TLSRoute", "TCPRoute", kindUDPRoute}

func isStream(kind string) bool { return slices.Contains(streamKinds, kind) }

func (c *common) targetsKind(kinds ...string) bool {
	return slices.ContainsFunc(c.targets, func(t target) bool { return slices.Contains(kinds, t.kind) })
}

// noteIdleFields names the fields that some of the policy's targets cannot use.
func (p *trafficPolicy) noteIdleFields() {
	note := func(paths []string, routes string) {
		for _, path := range paths {
			if hasField(p.spec, path) {
				p.unsupported("spec."+path, "has no effect on %s routes", routes)
			}
		}
	}
	if p.targetsKind(streamKinds...) {
		note(httpOnlyFields, "TLS, TCP and UDP")
	}
	if p.targetsKind(kindUDPRoute) {
		note(connectionOnlyFields, "UDP")
	}
}

func hasField(object fields, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		return object[name] != nil
	}
	var inner fields
	return json.Unmarshal(object[name], &inner) == nil && hasField(inner, rest)
}
