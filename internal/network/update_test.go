package network_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

func TestUpdateEqualsResolve(t *testing.T) {
	random, cfg := rand.New(rand.NewPCG(1, 2)), networktest.Config(t)
	in := networktest.Input(t, `
Vpc/red: {namespaces: [a], bfdPort: {enabled: true, ip: 10.255.255.255}}
Vpc/blue: {}
Subnet/r: {vpc: red, default: true, cidrBlock: 10.0.1.0/24, enableEcmp: true}
Subnet/b: {vpc: blue, cidrBlock: 10.0.2.0/24}
`)
	specs := []string{
		"{}",
		"{staticRoutes: [{cidr: 0.0.0.0/0, nextHopIP: 10.0.1.9, bfdId: x}]}",
		"{staticRoutes: [{cidr: bad, nextHopIP: 10.0.2.9}], policyRoutes: [{priority: 1, action: drop, match: tcp}]}",
		"{policyRoutes: [{priority: 1, action: drop, match: nonsense}]}",
	}
	var model *network.Model
	shared := 0
	for step := range 200 {
		in.Vpcs = slices.Clone(in.Vpcs)
		at := random.IntN(len(in.Vpcs))
		vpc, routing := in.Vpcs[at].DeepCopy(), networktest.Decode[kubeovnv1.VpcSpec](t, specs[random.IntN(len(specs))])
		vpc.Spec.StaticRoutes, vpc.Spec.PolicyRoutes = routing.StaticRoutes, routing.PolicyRoutes
		if random.IntN(10) == 0 {
			vpc.Spec.Namespaces = []string{fmt.Sprint("n", step)}
		}
		vpc.Generation++
		in.Vpcs[at], in.Previous, in.SilentHops = vpc, model, nil
		if random.IntN(3) == 0 {
			in.SilentHops = map[string][]netip.Addr{"red": {netip.MustParseAddr("10.0.1.9")}}
		}

		want, wantProblems := network.Resolve(cfg, in)
		got, problems := network.Update(model, cfg, in)
		if !maps.EqualFunc(got.Vpcs, want.Vpcs, network.SameVpc) || !network.SameTopology(got, want) || !slices.Equal(problems, wantProblems) {
			t.Fatalf("step %d gives another Model, with the problems %v, want %v", step, problems, wantProblems)
		}
		if model != nil && got.Vpcs[network.DefaultVpc] == model.Vpcs[network.DefaultVpc] {
			shared++
		}
		model = got
	}
	if shared < 100 {
		t.Errorf("only %d updates spared a Vpc that had not changed", shared)
	}
}
