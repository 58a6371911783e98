package policytest

import (
	"fmt"
	"net/netip"
	"strings"
)

// Targets in the fixture, as KIND/NAME[/SECTION].
const (
	gateway   = "Gateway/gw"
	listener  = "Gateway/gw/http"
	routeA    = "HTTPRoute/a"
	routeB    = "HTTPRoute/b"
	adminRule = "HTTPRoute/a/admin"
)

func reference(target string) string {
	parts := strings.Split(target, "/")
	ref := fmt.Sprintf("group: gateway.networking.k8s.io, kind: %s, name: %s", parts[0], parts[1])
	if len(parts) > 2 {
		ref += ", sectionName: " + parts[2]
	}
	return "{" + ref + "}"
}

// object returns a manifest whose spec is the inside of a YAML flow mapping.
func object(apiVersion, kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, strings.ReplaceAll(spec, "\t", " "))
}

func nameFor(target string) string { return strings.ToLower(strings.ReplaceAll(target, "/", "-")) }

func envoy(kind, name, spec string) string {
	return object("gateway.envoyproxy.io/v1alpha1", kind, name, spec)
}

func traffic(target, spec string) string {
	return envoy("BackendTrafficPolicy", nameFor(target), "targetRefs: ["+reference(target)+"], "+spec)
}

func backendPolicy(spec string) string {
	return object("gateway.networking.x-k8s.io/v1alpha1", "XBackendTrafficPolicy", "web", `targetRefs: [{group: "", kind: Service, name: web}], `+spec)
}

func rateLimit(version, target, spec string) string {
	return object("kuadrant.io/"+version, "RateLimitPolicy", nameFor(target), "targetRef: "+reference(target)+", "+spec)
}

func gatewayAPI(kind, name, spec string) string {
	return object("gateway.networking.k8s.io/v1", kind, name, spec)
}

// renamed lets two policies of a kind have one target.
func renamed(name, manifest string) string {
	return strings.Replace(manifest, "metadata: {name: ", "metadata: {name: "+name+"-", 1)
}

// service has the ports 80 and 8080, and a slice for each backend since their ports differ.
func service(namespace, name, appProtocol string, backends ...*backend) string {
	if appProtocol != "" {
		appProtocol = ", appProtocol: " + appProtocol
	}
	text := fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {ports: [{name: a, port: 80%[3]s}, {name: b, port: 8080%[3]s}]}}",
		name, namespace, appProtocol)
	for _, b := range backends {
		text += "\n---\n" + slice(namespace, name, b)
	}
	return text
}

func slice(namespace, service string, b *backend) string {
	address := netip.MustParseAddrPort(b.address)
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: %[1]s-%[2]d, namespace: %[3]s, labels: {kubernetes.io/service-name: %[1]s}},
  ports: [{name: a, port: %[2]d}, {name: b, port: %[2]d}], endpoints: [{addresses: [%[4]s], zone: %[5]q}]}`,
		service, address.Port(), namespace, address.Addr(), b.zone)
}

// routeTo adds route c, which sends a path to a Service of its own.
func routeTo(path, name, appProtocol string, backends ...*backend) string {
	return service("default", name, appProtocol, backends...) + "\n---\n" +
		gatewayAPI("HTTPRoute", "c", fmt.Sprintf("parentRefs: [{name: gw}], rules: [{matches: [{path: {value: %s}}], backendRefs: [{name: %s, port: 80}]}]", path, name))
}
