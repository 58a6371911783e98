package egress

import (
	"slices"
	"testing"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/network"
)

// scaledDown returns a gateway that had three egress IPs, after an edit and before any node has reported on that.
func scaledDown(t *testing.T, edit func(before *plan.Plan) string) *cluster {
	c := newCluster(t, 3)
	g := c.addGateway("g", "replicas: 3")
	c.settle()
	c.edit(g, edit(c.plan("g")))
	c.round()
	c.round()
	return c
}

func TestEgressIPRetiresUntilItsHolderHasNoConnections(t *testing.T) {
	c := scaledDown(t, func(*plan.Plan) string { return "replicas: 2" })
	c.report("g", "n1", plan.Fault{}, 0)
	c.report("g", "n2", plan.Fault{}, 1)
	c.round()
	c.expectLayout("g", "n1 n2 - on n1 n2 n3")
	status := c.statuses["g"]
	if p := c.plan("g"); !p.EgressIPs[2].Retiring || slices.Contains(p.Buckets, 2) || !status.Ready || len(status.ExternalIPs) != 2 {
		t.Fatalf("the plan is %+v, and the status %+v", p, status)
	}
	if claims := len(c.last.Claims()); claims != 6 {
		t.Errorf("there are %d claims, want two for each of three egress IPs", claims)
	}

	c.nodes[2].Spec.Unschedulable = true
	c.round()
	c.expectLayout("g", "n1 n2 - on n1 n2 n3!")
	c.report("g", "n3", plan.Fault{})
	c.round()
	c.expectLayout("g", "n1 n2 - on n1 n2")

	c.stored[store.Name("g")].Data[store.ReportKey("n1")] = plan.Encode(&plan.Report{
		Format: plan.Format, Node: "n1", Time: c.clock, Held: []int{0, 2}, Drained: []int{2},
	})
	c.round()
	c.expectLayout("g", "n1 n2 on n1 n2")
	if claims := len(c.last.Claims()); claims != 4 {
		t.Errorf("there are %d claims, want two for each of two egress IPs", claims)
	}
}

func TestRetiringEgressIPReturnsToService(t *testing.T) {
	c := scaledDown(t, func(*plan.Plan) string { return "replicas: 2" })
	retiring := c.plan("g").EgressIPs[2]
	c.edit(c.Gateways[0], "replicas: 3")
	c.round()
	c.expectLayout("g", "n1 n2 n3 on n1 n2 n3")
	if p := c.plan("g"); p.EgressIPs[2].Retiring || !slices.Equal(p.EgressIPs[2].External, retiring.External) || !slices.Contains(p.Buckets, 2) {
		t.Errorf("the plan is %+v", p)
	}
}

func TestWithdrawnAddressesDoNotStay(t *testing.T) {
	scaledDown(t, func(*plan.Plan) string { return "replicas: 0" }).expectLayout("g", "on")
	scaledDown(t, func(before *plan.Plan) string {
		return "replicas: 1, externalIPs: ['" + network.Join(before.EgressIPs[0].External) + "']"
	}).expectLayout("g", "n1 on n1 n2")
}
