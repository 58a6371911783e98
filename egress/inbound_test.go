package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

func addObject[T any](c *cluster, list *[]*T, name, spec string) *T {
	*list = append(*list, decode[T](c.t, "metadata: {name: %[1]s, uid: %[1]s}, spec: {%s}", name, spec))
	return (*list)[len(*list)-1]
}

// add takes objects as "KIND/NAME: SPEC". Those of one kind are as old as their names are early.
func (c *cluster) add(lines ...string) {
	for _, line := range lines {
		head, spec, _ := strings.Cut(line, ": ")
		switch kind, name, _ := strings.Cut(head, "/"); kind {
		case "VpcNatGateway":
			addObject(c, &c.NatGateways, name, spec)
		case "IptablesEIP":
			addObject(c, &c.NatEIPs, name, spec)
		case "IptablesFIPRule":
			addObject(c, &c.NatFips, name, spec)
		case "IptablesDnatRule":
			addObject(c, &c.NatDnatRules, name, spec)
		case "IptablesSnatRule":
			addObject(c, &c.NatSnatRules, name, spec)
		case "OvnEip":
			c.addEIP(name, spec)
		case "OvnFip":
			addObject(c, &c.Fips, name, spec)
		case "OvnDnatRule":
			addObject(c, &c.DnatRules, name, spec)
		default:
			c.t.Fatalf("no kind %q", kind)
		}
	}
}

const natGatewaySpec = "vpc: red, subnet: inside, externalSubnets: [outside]"

// newNatCluster has the VpcNatGateway "nat" with the address "eip", and red's port on "outside" with the address "oeip".
func newNatCluster(t *testing.T) *cluster {
	c := newCluster(t, 3)
	c.input.Vpcs[0] = decode[kubeovnv1.Vpc](t, "metadata: {name: red}, spec: {enableExternal: true, extraExternalSubnets: [outside]}")
	c.add("VpcNatGateway/nat: lanIp: 10.0.0.254, "+natGatewaySpec, "IptablesEIP/eip: natGwDp: nat", "OvnEip/oeip: externalSubnet: outside")
	return c
}

func (c *cluster) offlineProblems() (found []string) {
	model, _ := network.Resolve(network.DefaultConfig(), c.input)
	for _, p := range Check(model, c.Objects) {
		found = append(found, fmt.Sprint(p.Object.Name, " ", p.Field, " ", p.Reason))
	}
	return found
}

func TestEachFaultOfTheNatKindsIsNamed(t *testing.T) {
	const (
		gateway = "VpcNatGateway/x: " + natGatewaySpec + ", "
		dnat    = "eip: eip, internalIp: 10.0.0.5, internalPort: '80', "
		ovnDnat = "ovnEip: oeip, vpc: red, v4Ip: 10.0.0.5, internalPort: '80', externalPort: '80'"
	)
	for objects, want := range map[string]string{
		"VpcNatGateway/x: vpc: typo, subnet: inside, externalSubnets: [outside]": "x spec.vpc VpcNotFound",
		"VpcNatGateway/x: vpc: red, subnet: outside, externalSubnets: [outside]": "x spec.subnet SubnetInOtherVpc",
		"VpcNatGateway/x: vpc: red, subnet: inside":                              "x spec.externalSubnets ExternalSubnetNotFound",

		gateway + "lanIp: 10.0.1.1":                                                "x spec.lanIp AddressOutsideSubnet",
		gateway + "selector: [rack]":                                               "x spec.selector[0] InvalidNodeSelector",
		gateway + "internalCIDRs: [ten]":                                           "x spec.internalCIDRs[0] InvalidCIDR",
		gateway + "internalSubnets: [other]":                                       "x spec.internalSubnets[0] SubnetNotFound",
		gateway + "qosPolicy: slow":                                                "x spec.qosPolicy ",
		gateway + "routes: [{cidr: 10.9.0.0/16, nextHopIP: gateway}]":              "",
		gateway + "routes: [{cidr: 10.9.0.0/16, nextHopIP: 10.0.0.9}]":             "x spec.routes ",
		gateway + "bgpSpeaker: {enabled: true, asn: 1, neighbors: [192.0.2.1]}":    "x spec.bgpSpeaker.remoteAsn InvalidBgpConf",
		"IptablesEIP/x: natGwDp: typo, externalSubnet: outside":                    "x spec.natGwDp GatewayNotFound",
		"IptablesEIP/x: natGwDp: nat, v4ip: 10.0.0.1":                              "x spec.v4ip AddressOutsideSubnet",
		"IptablesFIPRule/x: eip: typo, internalIp: 10.0.0.5":                       "x spec.eip EipNotFound",
		"IptablesFIPRule/x: eip: eip, internalIp: 100.64.0.2":                      "x spec.internalIp TargetOutsideVpc",
		"IptablesSnatRule/x: eip: eip":                                             "x spec.internalCIDR InvalidCIDR",
		"IptablesDnatRule/x: " + dnat + "externalPort: '65536'":                    "x spec.externalPort InvalidPort",
		"IptablesDnatRule/x: " + dnat + "externalPort: '1', protocol: icmp":        "x spec.protocol InvalidProtocol",
		"OvnFip/x: ovnEip: oeip":                                                   "x spec NoTarget",
		"OvnFip/x: ovnEip: oeip, ipType: vip, ipName: a":                           "x spec.ipType VipNotSupported",
		"OvnFip/x: ovnEip: oeip, vpc: ovn-cluster, v4Ip: 10.16.0.5":                "x spec.ovnEip VpcNotExternal",
		"OvnFip/x: ovnEip: oeip, vpc: red, v4Ip: 10.0.0.5, type: distributed":      "x spec.type ",
		"OvnDnatRule/a: " + ovnDnat + "\nOvnDnatRule/x: " + ovnDnat:                "x spec.externalPort PortInUse",
		"OvnDnatRule/a: " + ovnDnat + "\nOvnDnatRule/x: protocol: udp, " + ovnDnat: "",

		"IptablesFIPRule/a: eip: eip, internalIp: 10.0.0.5\nIptablesFIPRule/x: eip: eip, internalIp: 10.0.0.6":              "x spec.eip AddressInUse",
		"IptablesFIPRule/a: eip: eip, internalIp: 10.0.0.5\nIptablesFIPRule/x: eip: eip, internalIp: 'fd00::6'":             "",
		"IptablesDnatRule/a: " + dnat + "externalPort: '1'\nIptablesDnatRule/x: " + dnat + "externalPort: '1', type: share": "x spec.externalPort PortInUse",
	} {
		c := newNatCluster(t)
		c.add(strings.Split(objects, "\n")...)
		if got := c.offlineProblems(); len(got) != min(len(want), 1) || want != "" && !strings.HasPrefix(got[0], want) {
			t.Errorf("%s\ngot %q, want %q", objects, got, want)
		}
	}
}

func TestTheNewestNatObjectPastALimitIsRefused(t *testing.T) {
	const dnat = "IptablesDnatRule/x%04d: eip: eip, internalIp: 10.0.0.5, internalPort: '80', "
	for format, limit := range map[string]int{
		dnat + "externalPort: '%[1]d'":                                  maxForwards,
		dnat + "externalPort: '1', type: share":                         maxSharers,
		"IptablesEIP/x%04d: natGwDp: nat":                               maxEIPs - 1,
		"VpcNatGateway/x%04d: " + natGatewaySpec:                        maxNatGateways - 1,
		"IptablesSnatRule/x%04d: eip: eip, internalCIDR: 'fd00::%[1]d'": maxSnatPrefixes,
	} {
		c := newNatCluster(t)
		for i := range limit + 1 {
			c.add(fmt.Sprintf(format, i+1))
		}
		if got := c.offlineProblems(); len(got) != 1 || !strings.HasPrefix(got[0], fmt.Sprintf("x%04d ", limit+1)) || !strings.Contains(got[0], "TooMany") {
			t.Errorf("%s: got %q", format, got)
		}
	}
}

func TestNatGatewaysPlanHasItsRulesAndTheirStatusesWaitForIt(t *testing.T) {
	c := newNatCluster(t)
	c.NatGateways[0].Spec.Selector = []string{"rack: 2"}
	c.add("IptablesSnatRule/a: eip: eip, internalCIDR: 10.0.0.5", "IptablesEIP/second: natGwDp: nat",
		"IptablesFIPRule/b: eip: second, internalIp: '10.0.0.5,fd00::5'")
	c.round()
	c.expectLayout("nat", "n2 on n2")
	fip := func() kubeovnv1.IptablesFIPRuleStatus { return c.last.NatFipStatuses(metav1.Now())[0].Edited.Status }
	if fip().Ready {
		t.Error("the rule is ready before any node runs it")
	}
	c.report("nat", "n2", plan.Fault{}, 0)
	c.round()
	p, status := c.plan("nat"), fip()
	want := fmt.Sprintf("[{fd00::5/128 %s} {10.0.0.5/32 %s}]", status.V6IP, status.V4IP)
	if got := fmt.Sprint(p.Translations); !status.Ready || status.NatGwDp != "nat" || got != want || len(p.Forwards) != 2 {
		t.Errorf("the plan translates %s, want %s; it forwards %v, and the status is %+v", got, want, p.Forwards, status)
	}
	if !p.RulesOnly || p.Timers != defaultTimers || len(p.Inside.LAN) != 2 || len(p.OutsideAddrs(p.EgressIPs[0])) != 6 {
		t.Errorf("the plan is %s", plan.Encode(p))
	}

	c.NatFips[0].Status = status
	c.add("IptablesDnatRule/c: eip: eip, internalIp: 10.0.0.6, internalPort: '80', externalPort: '80'")
	c.round()
	if c.last.NatDnatStatuses(metav1.Now())[0].Edited.Status.Ready || !fip().Ready {
		t.Error("until the node takes up a new rule, only the older one should be ready")
	}
}

func TestSourcesThatANatGatewayListsAreDroppedWhileItCannotRun(t *testing.T) {
	c := newNatCluster(t)
	c.NatGateways[0].Spec.InternalSubnets = []string{"inside"}
	for _, action := range []string{kubeovnv1.ActionReroute, kubeovnv1.ActionDrop} {
		c.round()
		var got []string
		for _, unit := range c.units {
			for _, row := range unit.Rows {
				if policy, ok := row.Value.Interface().(northbound.Policy); ok && policy.Priority == priorityNatSources {
					got = append(got, policy.Action)
				}
			}
		}
		if !slices.Equal(got, []string{action, action}) {
			t.Errorf("the policies %v, want %s in each family", got, action)
		}
		c.NatGateways[0].Spec.ExternalSubnets = []string{"typo"}
	}
}

func TestOnlyAnnotatedAddressesAreAnnouncedAndNeverToOtherNeighbours(t *testing.T) {
	c := newNatCluster(t)
	c.add("IptablesEIP/quiet: natGwDp: nat")
	c.NatEIPs[0].Annotations = map[string]string{network.AnnotationBGP: "true"}
	c.NatGateways[0].Spec.BgpSpeaker = kubeovnv1.NatBgpSpeaker{Enabled: true, ASN: 1, RemoteASN: 2, Neighbors: []string{"192.0.2.1"}}
	c.round()
	if p := c.plan("nat"); p.Speaker == nil || !slices.Equal(p.Announced, c.last.natEIPs[0].addrs) {
		t.Errorf("the plan is %s", plan.Encode(p))
	}
	c.NatGateways[0].Spec.BgpSpeaker.ASN = 0
	c.round()
	if p := c.plan("nat"); p.UsesBGP() || len(p.Replicas) == 0 {
		t.Errorf("with a refused speaker the plan is %s", plan.Encode(p))
	}
}

func TestNatKindsKeepTheAddressesThatKubeOVNGaveThem(t *testing.T) {
	c := newNatCluster(t)
	c.NatGateways[0].Status.LanIP, c.NatEIPs[0].Status.IP = "10.0.0.254", "192.0.2.50"
	c.EIPs[0].Status.V4IP, c.EIPs[0].Status.V6IP = "192.0.2.51", "2001:db8::51"
	model, _ := network.Resolve(network.DefaultConfig(), c.input)
	// No claim is answered, and Kube-OVN's pod is there at first. The statuses of each round are the next one's input.
	for _, pod := range []string{"kube-system/vpc-nat-gw-nat-0", "", ""} {
		r := Begin(Snapshot{
			Objects: c.Objects, Model: model, ExternalPorts: true, Nodes: c.nodes, History: Documents{}, FormerPods: map[types.UID]string{"nat": pod},
		})
		var inherited []string
		for _, claim := range slices.DeleteFunc(r.Claims(), func(claim controlplane.Claim) bool { return !claim.Inherited }) {
			inherited = append(inherited, network.Join(claim.Choices[0]))
		}
		if want := []string{"192.0.2.51,2001:db8::51", "192.0.2.50", "10.0.0.254"}; !slices.Equal(inherited, want) {
			t.Fatalf("the inherited claims are %v, want %v", inherited, want)
		}
		r.Translate(nil, func(string) (*network.Record, error) { return nil, nil })
		c.NatGateways[0] = r.NatGatewayStatuses(func(problem.Ref) problem.List { return nil }, metav1.Now())[0].Edited
		c.NatEIPs[0], c.EIPs[0] = r.NatEIPStatuses(metav1.Now())[0].Edited, r.EIPStatuses(metav1.Now())[0].Edited
		if ready := c.NatGateways[0].Status.Conditions[0]; !strings.Contains(ready.Message, pod) {
			t.Errorf("Ready does not name Kube-OVN's pod: %+v", ready)
		}
	}
	c.round()
	if conditions := c.last.NatEIPStatuses(metav1.Now())[0].Edited.Status.Conditions; kubeovn.AwaitsTakeover(conditions) {
		t.Errorf("with its address claimed, the IptablesEIP has %+v", conditions)
	}
}

func TestRuleWarnsOfAnEgressGatewayThatTakesItsReplies(t *testing.T) {
	c := newNatCluster(t)
	c.add("IptablesFIPRule/a: eip: eip, internalIp: 10.0.0.5", "IptablesFIPRule/b: eip: eip, internalIp: 'fd00::5'")
	c.addGateway("g", "policies: [{snat: true, ipBlocks: [10.0.0.0/28]}]")
	c.round()
	verdicts := c.last.NatFipStatuses(metav1.Now())
	if got := fmt.Sprint(verdicts[0].Problems); !strings.Contains(got, "VpcEgressGateway/ns/g") || len(verdicts[1].Problems) > 0 {
		t.Errorf("the rules have %s and %v", got, verdicts[1].Problems)
	}
}

func TestAnAddressKeepsTheFormerOneOfEachFamilyThatItsSpecLeavesOut(t *testing.T) {
	c := newNatCluster(t)
	e := c.EIPs[0]
	e.Status.V4IP, e.Status.V6IP = "192.0.2.51", "2001:db8::51"
	for spec, want := range map[[2]string]string{{"192.0.2.9", ""}: "192.0.2.9,2001:db8::51", {"", "2001:db8::9"}: "192.0.2.51,2001:db8::9"} {
		e.Spec.V4IP, e.Spec.V6IP = spec[0], spec[1]
		c.round()
		if got := network.Join(c.last.eips[0].claim().Choices[0]); got != want {
			t.Errorf("with %q it asks for %s, want %s", spec, got, want)
		}
	}
}
