package check

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/services/service"
)

// This file finds what Kube-OVN, Envoy Gateway or Kuadrant act on in a cluster, and Weft does not even read.

func init() { checkers = append(checkers, checkMigration, checkPortNames) }

const (
	envoyGatewayGroup = "gateway.envoyproxy.io"
	kuadrantGroup     = "kuadrant.io"

	clusterPolicy = "its rules are not enforced, so what it denies is allowed; restate them as NetworkPolicies or as Subnets' acls"
	noTokenLimits = "its routes serve without the limits; use a BackendTrafficPolicy with a response cost"
	noKubeVirt    = "a virtual machine's pod is like any other, so it keeps no address across restarts or migration"
)

// unreadKinds says what becomes of each kind.
var unreadKinds = map[schema.GroupKind]string{
	{Group: envoyGatewayGroup, Kind: "Backend"}:          "routes that send to it answer 500; use a Service with an EndpointSlice",
	{Group: envoyGatewayGroup, Kind: "HTTPRouteFilter"}:  "rules that use it answer 500; use Gateway API's own filters",
	{Group: envoyGatewayGroup, Kind: "EnvoyProxy"}:       "the chart's proxy values configure the proxy",
	{Group: envoyGatewayGroup, Kind: "EnvoyPatchPolicy"}: "there is no Envoy to patch, and its Gateway serves without the patches",
	{Group: kuadrantGroup, Kind: "TokenRateLimitPolicy"}: noTokenLimits,
	{Group: kuadrantGroup, Kind: "DNSPolicy"}:            "no DNS record is kept unless Kuadrant's operator stays",
	{Group: kuadrantGroup, Kind: "TLSPolicy"}:            "no certificate is issued unless Kuadrant's operator stays",

	{Group: "policy.networking.k8s.io", Kind: "AdminNetworkPolicy"}:         clusterPolicy,
	{Group: "policy.networking.k8s.io", Kind: "BaselineAdminNetworkPolicy"}: clusterPolicy,
	{Group: "policy.networking.k8s.io", Kind: "ClusterNetworkPolicy"}:       clusterPolicy,
	{Group: "kubevirt.io", Kind: "VirtualMachine"}:                          noKubeVirt,
	{Group: "kubevirt.io", Kind: "VirtualMachineInstance"}:                  noKubeVirt,
}

// unreadConfigMaps are those that switch on features of Kube-OVN.
var unreadConfigMaps = map[string]string{
	"ovn-ic-config":          "clusters are not interconnected",
	"ovn-external-gw-config": "label the gateway nodes ovn.kubernetes.io/external-gw=true, and put the external Subnet on a Vlan",
	"vpc-dns-config":         "custom VPCs get no DNS server of their own",
}

// quietAnnotations are, by kind, those that Weft acts on or that Kube-OVN only writes as a record.
var quietAnnotations = map[string][]string{
	"Service":       {"vpc"},
	"NetworkPolicy": {},
	"Namespace":     {"logical_switch", "cidr", "exclude_ips"},
	"Node": {
		"allocated", "chassis", "cidr", "gateway", "ip_address", "logical_router", "logical_switch", "mac_address", "port_name", "routed",
	},
}

func checkMigration(r *run) {
	for _, object := range r.set.Objects {
		var found problem.List
		report := found.For(object.Ref())
		kind := object.GVK.GroupKind()
		if effect, unread := unreadKinds[kind]; unread {
			report.Unsupported("kind", "Weft does not read %s: %s", kind.Kind, effect)
		}
		if effect, unread := unreadConfigMaps[object.Name]; unread && kind == (schema.GroupKind{Kind: "ConfigMap"}) {
			report.Unsupported("metadata.name", "Weft does not read this ConfigMap: %s", effect)
		}
		if quiet, known := quietAnnotations[kind.Kind]; known && (kind.Group == "" || kind.Group == "networking.k8s.io") {
			reportAnnotations(object, quiet, report)
		}
		if kind == (schema.GroupKind{Kind: "Service"}) {
			var spec corev1.ServiceSpec
			object.DecodeField("spec", &spec) // Its faults are not Weft's to report.
			service.ReportSpec(&spec, report)
		}
		if len(found) > 0 {
			r.judge(object)
			r.problems = append(r.problems, found...)
		}
	}
}

func reportAnnotations(object *manifest.Object, quiet []string, report problem.Reporter) {
	var annotations map[string]string
	object.DecodeField("metadata.annotations", &annotations) // The faults of these kinds are not Weft's to report.
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if isOurs(key) && !slices.Contains(quiet, strings.TrimPrefix(key, network.AnnotationPrefix)) {
			report.Unsupported(network.AnnotationField(key), "has no effect on a %s; check its spelling or remove it", object.GVK.Kind)
		}
	}
}

// foreignPort finds a router port's name that lacks the colon which all of Weft's have.
var foreignPort = regexp.MustCompile(`\b(?:in|out)port\s*==\s*\{?\s*("[^":]*")`)

func checkPortNames(r *run) {
	for _, vpc := range decodeAll[kubeovnv1.Vpc](r, kubeovnv1.SchemeGroupVersion) {
		for i, policy := range vpc.Spec.PolicyRoutes {
			if port := foreignPort.FindStringSubmatch(policy.Match); port != nil {
				report := r.problems.For(problem.Ref{Kind: "Vpc", Name: vpc.Name})
				report.Warning(fmt.Sprintf("spec.policyRoutes[%d].match", i), "UnknownPort",
					`no port is called %s, so this never matches; Weft's are "subnet:SUBNET" and "peer:VPC:REMOTE"`, port[1])
			}
		}
	}
}
