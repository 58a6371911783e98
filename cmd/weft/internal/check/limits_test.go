package check_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weftnet/weft/cmd/weft/internal/check"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/match"
)

// listOf joins n entries, each made from a format and the two bytes of its index.
func listOf(n int, format string) string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i/256, i%256)
	}
	return "[" + strings.Join(entries, ", ") + "]"
}

func TestLimitsAdmitTheLastAndRefuseTheNext(t *testing.T) {
	const objects = `
{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: blue}, spec: {%s}}
---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: net}, spec: {vpc: blue, cidrBlock: 10.0.0.0/16, %s}}
`
	const externalSubnet = `---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: external}, spec: {provider: uplink.default, cidrBlock: 192.0.2.0/24}}
---
{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: uplink, namespace: default}, spec: {config: '{"type": "macvlan", "master": "eth1"}'}}
`
	const snatRule = `---
{apiVersion: kubeovn.io/v1, kind: OvnSnatRule, metadata: {name: rule-%d}, spec: {ovnEip: blue-external, vpc: blue, v4IpCidr: 10.0.%d.%d/32}}
`
	inVpc := func(field, entry string) func(int) string {
		return func(n int) string { return fmt.Sprintf(objects, field+": "+listOf(n, entry), "") }
	}
	for name, tc := range map[string]struct {
		limit    int
		manifest func(n int) string
		reason   string
	}{
		"routes":        {network.MaxRoutes, inVpc("staticRoutes", "{cidr: 11.%d.%d.0/24, nextHopIP: 10.0.0.9}"), "TooManyRoutes"},
		"source routes": {network.MaxSourceRoutes, inVpc("staticRoutes", "{policy: policySrc, cidr: 10.0.%d.%d, nextHopIP: 10.0.9.9}"), "TooManyRoutes"},
		"policies":      {network.MaxPolicies, inVpc("policyRoutes", "{priority: 9, action: drop, match: ip4.dst == 11.0.%d.%d}"), "TooManyPolicies"},
		"peerings":      {network.MaxPeerings, inVpc("vpcPeerings", "{remoteVpc: peer-%[1]d-%[2]d, localConnectIP: 11.%[1]d.%[2]d.1/30}"), "TooManyPeerings"},
		"watched hops": {
			256, inVpc("bfdPort: {enabled: true, ip: 10.255.255.255}, staticRoutes", "{cidr: 0.0.0.0/0, nextHopIP: 10.0.1%d.%d, bfdId: x}"), "UnsupportedField",
		},
		"external Subnets": {
			network.MaxExternalLinks, inVpc("enableExternal: true, extraExternalSubnets", "outside-%d-%d"), "TooManyExternalSubnets",
		},
		"ACLs": {network.MaxACLs, func(n int) string {
			return fmt.Sprintf(objects, "", "acls: "+listOf(n, "{direction: to-lport, priority: 9, action: drop, match: ip4.src == 11.0.%d.%d}"))
		}, "TooManyACLs"},
		"SNAT rules": {256, func(n int) string {
			text := fmt.Sprintf(objects, "enableExternal: true", "") + externalSubnet
			for i := range n {
				text += fmt.Sprintf(snatRule, i, i/256, i%256)
			}
			return text
		}, "TooManyRules"},
		"a match's length": {match.MaxLength, func(n int) string {
			return fmt.Sprintf(objects, "policyRoutes: [{priority: 9, action: drop, match: '("+strings.Repeat(" ", n-len("(tcp)"))+"tcp)'}]", "")
		}, "InvalidMatch"},
	} {
		t.Run(name, func(t *testing.T) {
			for n, wantRefusal := range map[int]bool{tc.limit: false, tc.limit + 1: true} {
				report := check.Run(manifest.Parse("input", []byte(tc.manifest(n))), network.DefaultConfig())
				refused := false
				for _, object := range report.Objects {
					for _, f := range object.Findings {
						refused = refused || f.Reason == tc.reason && f.Field != "" && strings.Contains(f.Message, fmt.Sprint(tc.limit))
					}
				}
				if refused != wantRefusal || !wantRefusal && !report.Valid {
					t.Errorf("with %d, refused = %t:\n%.1000s", n, refused, outline(report))
				}
			}
		})
	}
}
