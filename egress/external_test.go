package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
)

// newExternalCluster has three nodes on the tagged Subnet "external" and the untagged "spare", and gives Vpc "red" a spec.
func newExternalCluster(t *testing.T, vpcSpec string) *cluster {
	c := newCluster(t, 3)
	c.input.Vpcs[0] = decode[kubeovnv1.Vpc](t, "metadata: {name: red}, spec: {%s}", vpcSpec)
	c.ProviderNetworks = append(c.ProviderNetworks,
		decode[kubeovnv1.ProviderNetwork](t, "metadata: {name: trunk}, spec: {defaultInterface: eth2}"))
	c.Vlans = append(c.Vlans,
		decode[kubeovnv1.Vlan](t, "metadata: {name: tagged}, spec: {id: 30, provider: trunk}"),
		decode[kubeovnv1.Vlan](t, "metadata: {name: untagged}, spec: {id: 0, provider: trunk}"))
	c.addSubnet("external", "vlan: tagged, cidrBlock: 198.51.100.0/24")
	c.addSubnet("spare", "vlan: untagged, cidrBlock: 203.0.113.0/24")
	return c
}

// portOn is the name under which the cluster finds the plan of red's port on a Subnet.
func portOn(subnet string) string { return "red:" + subnet + ":" }

func (c *cluster) addEIP(name, spec string) {
	c.EIPs = append(c.EIPs, decode[kubeovnv1.OvnEip](c.t, "metadata: {name: %[1]s, uid: %[1]s}, spec: {%s}", name, spec))
}

func (c *cluster) expectNetworkProblem(words string) {
	c.t.Helper()
	if got := fmt.Sprint(c.last.NetworkProblems()); !strings.Contains(got, words) {
		c.t.Fatalf("the problems are %s, want %q", got, words)
	}
}

func TestExternalPortRunsOnLabelledNodesWithItsOwnAddressAndMAC(t *testing.T) {
	const mac = "02:00:00:00:30:07"
	c := newExternalCluster(t, "enableExternal: true")
	c.addEIP("red-external", "v4Ip: 198.51.100.7, macAddress: '"+mac+"'")
	c.round()
	c.expectNetworkProblem("has the label " + labelExternalGateway + "=true")

	c.nodes[1].Labels[labelExternalGateway] = "true"
	c.round()
	c.expectLayout(portOn("external"), "n2 on n2")
	if uplink := c.plan(portOn("external")).Replicas[0].Uplink; uplink.Interface != "eth2" || uplink.VLAN != 30 {
		t.Errorf("the uplink is %+v", uplink)
	}
	if claims := fmt.Sprint(c.last.Claims()); !strings.Contains(claims, "198.51.100.7") {
		t.Errorf("the port does not claim its OvnEip's address: %s", claims)
	}
	if stored := plan.Encode(c.plan(portOn("external"))); !strings.Contains(stored, mac) {
		t.Errorf("the plan lacks the MAC: %s", stored)
	}
	if status := c.last.EIPStatuses(metav1.Now())[0].Edited.Status; !status.Ready || status.MACAddress != mac {
		t.Errorf("the OvnEip's status is %+v", status)
	}
}

func TestExternalPortWithBFDRunsOnNodesThatHaveAnOvnEip(t *testing.T) {
	c := newExternalCluster(t, "enableExternal: true, enableBfd: true")
	c.round()
	c.expectNetworkProblem("has an OvnEip of type lsp")

	c.addEIP("n2", "type: lsp")
	c.addEIP("n3", "type: lsp")
	c.round()
	c.expectLayout(portOn("external"), "n2 on n2 n3")
	p := c.plan(portOn("external"))
	if p.Timers != defaultTimers {
		t.Errorf("the timers are %+v", p.Timers)
	}
	for _, verdict := range c.last.EIPStatuses(metav1.Now()) {
		status := verdict.Edited.Status
		replica, _ := p.Replica(verdict.Object.Name)
		if !status.Ready || !slices.Equal(replica.Addrs, []netip.Addr{netip.MustParseAddr(status.V4IP)}) {
			t.Errorf("the replica on %s has %v, and its OvnEip %+v", verdict.Object.Name, replica.Addrs, status)
		}
	}
}

func TestSnatRuleMayNameAPortsAddressThatHasNoOvnEip(t *testing.T) {
	c := newExternalCluster(t, "enableExternal: true, extraExternalSubnets: [spare]")
	c.nodes[0].Labels[labelExternalGateway] = "true"
	c.SnatRules = append(c.SnatRules, decode[kubeovnv1.OvnSnatRule](t, "metadata: {name: all}, spec: {ovnEip: red-spare, vpcSubnet: inside}"))
	c.round()
	c.report(portOn("spare"), "n1", plan.Fault{}, 0)
	c.round()

	status := c.last.SnatStatuses(metav1.Now())[0].Edited.Status
	if !status.Ready || !strings.HasPrefix(status.V4Eip, "203.0.113.") {
		t.Fatalf("the rule's status is %+v", status)
	}
	p := c.plan(portOn("spare"))
	want := []plan.Translation{{Source: netip.MustParsePrefix("10.0.0.0/24"), To: netip.MustParseAddr(status.V4Eip)}}
	if !slices.Equal(p.Translations, want) || p.Replicas[0].Uplink.VLAN != 0 {
		t.Errorf("the plan translates %v on %+v, want %v without a tag", p.Translations, p.Replicas[0].Uplink, want)
	}
}

func TestGatewayWarnsOfAFamilyThatItsExternalSubnetLacks(t *testing.T) {
	c := newExternalCluster(t, "")
	c.addGateway("g", "externalSubnet: external")
	c.settle()
	c.expectCondition("g", "Ready", "ReconcileSuccess")
	c.expectCondition("g", "Warning", "FamilyNotServed", "IPv6", "dropped")
}

func TestGatewaySaysThatItsSelectorAdmitsTooFewNodes(t *testing.T) {
	c := newCluster(t, 3)
	c.addGateway("g", "replicas: 2, nodeSelector: [{matchLabels: {rack: '2'}}]")
	c.settle()
	c.expectCondition("g", "Ready", "NoEligibleNode", "2 replicas need a node each", "spec.nodeSelector")
}
