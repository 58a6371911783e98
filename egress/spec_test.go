package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

func TestEachFaultIsNamed(t *testing.T) {
	var manyBlocks []string
	for i := range maxSourceEntries + 1 {
		manyBlocks = append(manyBlocks, fmt.Sprintf("'fd01:%x::/32'", i))
	}
	for _, test := range []struct{ spec, attachment, want string }{
		{spec: ""},
		{spec: "externalIPs: ['2001:db8::5,192.0.2.5', 192.0.2.6], internalIPs: [10.0.0.5]"},
		{attachment: `{"plugins": [{"type": "macvlan"}]}`},
		{spec: "vpc: blue", want: "Unresolved spec.vpc VpcNotFound"},
		{spec: "replicas: 11", want: "Invalid spec.replicas InvalidReplicas"},
		{spec: "internalSubnet: absent", want: "Unresolved spec.internalSubnet InternalSubnetNotFound"},
		{spec: "internalSubnet: join", want: "Invalid spec.internalSubnet SubnetInOtherVpc"},
		{spec: "externalSubnet: ''", want: "Invalid spec.externalSubnet ExternalSubnetNotFound"},
		{spec: "externalSubnet: inside", want: "Invalid spec.externalSubnet SubnetNotExternal"},
		{spec: "externalSubnet: tagged", want: "Unresolved spec.externalSubnet VlanNotFound"},
		{spec: "externalSubnet: orphan", want: "Unresolved spec.externalSubnet AttachmentNotFound"},
		{attachment: `{"type": "ipvlan"}`, want: "Invalid spec.externalSubnet InvalidAttachment"},
		{attachment: `{"type": "macvlan", "mode": "passthru"}`, want: "Invalid spec.externalSubnet InvalidAttachment"},
		{attachment: `{"type": `, want: "Invalid spec.externalSubnet InvalidAttachment"},
		{spec: "replicas: 2, externalIPs: [192.0.2.5]", want: "Invalid spec.externalIPs TooFewAddresses"},
		{spec: "externalIPs: [192.0.2.5, 192.0.2.5]", want: "Invalid spec.externalIPs[1] InvalidAddress"},
		{spec: "externalIPs: [192.0.2.1]", want: "Invalid spec.externalIPs[0] InvalidAddress"},
		{spec: "externalIPs: [192.0.2.255]", want: "Invalid spec.externalIPs[0] AddressOutsideSubnet"},
		{spec: "internalIPs: [ten]", want: "Invalid spec.internalIPs[0] InvalidAddress"},
		{spec: "externalIPPool: absent", want: "Unresolved spec.externalIPPool IPPoolNotFound"},
		{spec: "policies: []", want: "Invalid spec NoSources"},
		{spec: "policies: [{ipBlocks: ['10.0.0.0/8 || 1']}]", want: "Invalid spec.policies[0].ipBlocks[0] InvalidIPBlock"},
		{spec: "policies: [{subnets: [absent]}]", want: "Unresolved spec.policies[0].subnets[0] SubnetNotFound"},
		{spec: "policies: [{ipBlocks: [" + strings.Join(manyBlocks, ",") + "]}]", want: "Invalid spec.policies[0] TooManySources"},
		{spec: "selectors: [{podSelector: {}}]", want: "Invalid spec.selectors[0].podSelector InvalidSelector"},
		{spec: "nodeSelector: [{matchExpressions: [{key: a, operator: Near}]}]", want: "Invalid spec.nodeSelector[0].matchExpressions[0].operator InvalidNodeSelector"},
		{spec: "nodeSelector: [{matchFields: [{key: spec.a, operator: In}]}]", want: "Invalid spec.nodeSelector[0].matchFields[0] InvalidNodeSelector"},
		{spec: "trafficPolicy: Near", want: "Invalid spec.trafficPolicy InvalidTrafficPolicy"},
		{spec: "bfd: {enabled: true}", want: "Warning spec.bfd.enabled VpcBfdPortNotEnabled"},
		{spec: "bfd: {multiplier: 300}", want: "Warning spec.bfd.multiplier TimerAdjusted"},
		{spec: "bandwidth: {ingress: 0M, egress: 1.5Gi}"},
		{spec: "bandwidth: {ingress: '10', egress: -1}", want: "Invalid spec.bandwidth.egress InvalidBandwidth"},
		{spec: "bandwidth: {ingress: 2000000G}", want: "Invalid spec.bandwidth.ingress InvalidBandwidth"},
		{spec: "bgpConf: absent", want: "Unresolved spec.bgpConf BgpConfNotFound"},
		{spec: "evpnConf: any", want: "Unsupported spec.evpnConf UnsupportedField"},
	} {
		c := newCluster(t, 0)
		c.addSubnet("tagged", "vlan: absent, cidrBlock: '192.0.2.0/24,2001:db8::/64'")
		c.addSubnet("orphan", "provider: absent.default, cidrBlock: '192.0.2.0/24,2001:db8::/64'")
		if test.attachment != "" {
			c.Attachments[0].Spec.Config = test.attachment
		}
		c.addGateway("g", test.spec)
		model, _ := network.Resolve(network.DefaultConfig(), c.input)
		var got []string
		for _, p := range slices.DeleteFunc(Check(model, c.Objects), func(p problem.Problem) bool { return p.Object.Kind != store.GatewayKind }) {
			got = append(got, fmt.Sprint(p.Class, " ", p.Field, " ", p.Reason))
		}
		if strings.Join(got, "; ") != test.want {
			t.Errorf("%.80s%s: got %q, want %q", test.spec, test.attachment, got, test.want)
		}
	}
}

func TestSlowTimersCountOnlyWithBFD(t *testing.T) {
	for spec, want := range map[string]time.Duration{
		"": 300 * time.Millisecond,
		"bfd: {enabled: false, minRX: 1000, minTX: 1000, multiplier: 3}": 300 * time.Millisecond,
		"bfd: {enabled: false, minRX: 20, minTX: 20, multiplier: 3}":     60 * time.Millisecond,
		"bfd: {enabled: true, minRX: 1000, minTX: 1000, multiplier: 3}":  3 * time.Second,
	} {
		c := newCluster(t, 0)
		c.addGateway("g", spec)
		model, _ := network.Resolve(network.DefaultConfig(), c.input)
		if got := detectionTime(resolve(model, c.Objects, c.Gateways[0], c.Gateways[0].Spec).timers); got != want {
			t.Errorf("%q: a failure is found after %v, want %v", spec, got, want)
		}
	}
}
