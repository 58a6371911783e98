package network

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// DefaultAffinitySeconds is Kubernetes' default for sessionAffinity: ClientIP.
const DefaultAffinitySeconds = int(corev1.DefaultClientIPServiceAffinitySeconds)

// Frontend is one port of one ClusterIP, as one VPC sees it.
type Frontend struct {
	Vpc      string
	Protocol corev1.Protocol
	Address  netip.AddrPort
	// Backends are sorted, and empty if none can serve.
	Backends        []netip.AddrPort
	AffinitySeconds int
}

// BalancerName names a Vpc's OVN load balancer. affinitySeconds is 0 for none.
func BalancerName(vpc string, protocol corev1.Protocol, affinitySeconds int) string {
	name, suffix := "vpc-"+vpc+"-", "-load"
	if affinitySeconds > 0 {
		suffix = "-sess-load"
	}
	if vpc == DefaultVpc {
		name, suffix = "cluster-", "-loadbalancer"
		if affinitySeconds > 0 {
			suffix = "-session-loadbalancer"
		}
	}
	name += strings.ToLower(string(protocol)) + suffix
	// OVN has one timeout per balancer.
	if affinitySeconds > 0 && affinitySeconds != DefaultAffinitySeconds {
		name += fmt.Sprintf(":%d", affinitySeconds)
	}
	return name
}
