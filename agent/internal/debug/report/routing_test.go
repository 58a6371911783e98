package report

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/internal/network"
)

const objects = `
vpcs:
- metadata: {name: a}
  spec:
    staticRoutes:
    - {policy: policySrc, cidr: 10.0.1.0/24, nextHopIP: 10.0.1.2}
    - {cidr: 0.0.0.0/0, nextHopIP: 10.0.1.3}
    - {policy: policySrc, cidr: 10.0.1.9, nextHopIP: 10.0.1.4}
    - {cidr: 10.9.0.0/16, nextHopIP: 10.0.1.5}
    - {cidr: 10.8.0.0/16, nextHopIP: 10.0.1.6, routeTable: other}
    - {cidr: nonsense, nextHopIP: 10.0.1.7}
    policyRoutes:
    - {priority: 10, match: udp, action: allow}
    - {priority: 32000, match: tcp, action: drop}
subnets:
- metadata: {name: net}
  spec: {vpc: a, cidrBlock: 10.0.1.0/24}
- metadata: {name: overlap}
  spec: {vpc: a, cidrBlock: 10.0.1.0/25}
`

func TestReportsListWhatIsInForceInOrder(t *testing.T) {
	var in network.Input
	if err := yaml.Unmarshal([]byte(objects), &in); err != nil {
		t.Fatal(err)
	}
	model, problems := network.Resolve(network.DefaultConfig(), in)
	routing := Routing(model.Vpcs["a"], Steering{}, problems)
	var got strings.Builder
	for _, table := range routing.Tables {
		for _, r := range table.Routes {
			fmt.Fprintf(&got, "\n%q %s %s %s", table.Name, r.Type, r.Prefix, r.Origin.Field)
		}
	}
	for _, p := range routing.Policies {
		fmt.Fprintf(&got, "\n%d %s %s", p.Priority, p.Action, p.Origin.Field)
	}
	for _, p := range Vpc(model.Vpcs["a"], in.Subnets, problems).Problems {
		fmt.Fprintf(&got, "\n%s %s", p.Object, p.Field)
	}
	const want = `
"" connected 10.0.1.0/24 spec.cidrBlock
"" destination 10.9.0.0/16 spec.staticRoutes[3]
"" source 10.0.1.9/32 spec.staticRoutes[2]
"" destination 0.0.0.0/0 spec.staticRoutes[1]
"" source 10.0.1.0/24 spec.staticRoutes[0]
"other" connected 10.0.1.0/24 spec.cidrBlock
"other" destination 10.8.0.0/16 spec.staticRoutes[4]
32000 drop spec.policyRoutes[1]
31000 allow spec.cidrBlock
10 allow spec.policyRoutes[0]
Subnet/overlap spec.cidrBlock
Vpc/a spec.staticRoutes[5].cidr`
	if got.String() != want {
		t.Errorf("got:%s\nwant:%s", &got, want)
	}
}
