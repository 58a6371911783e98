package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

func formerStatus(kind string) kubeovnv1.VpcEgressGatewayStatus {
	return kubeovnv1.VpcEgressGatewayStatus{ExternalIPs: []string{"192.0.2.9", "192.0.2.8"}, Workload: kubeovnv1.EgressWorkload{Kind: kind, Name: "g"}}
}

func TestGatewayAsksForWhatKubeOVNGaveIt(t *testing.T) {
	for _, tc := range []struct{ kind, spec, want string }{
		{"Deployment", "replicas: 3", "[[192.0.2.9]] [[192.0.2.8]] -"},
		{"Deployment", "replicas: 2, externalIPs: [192.0.2.7, 192.0.2.8, 192.0.2.9]", "[[192.0.2.9]] [[192.0.2.8]]"},
		{"Deployment", "replicas: 2, externalIPs: [192.0.2.7, 192.0.2.8]", "- [[192.0.2.8]]"},
		{"Deployment", "externalSubnet: elsewhere", "-"},
		{"DaemonSet", "replicas: 2", "- -"},
	} {
		c := newCluster(t, 3)
		c.addSubnet("elsewhere", "provider: eth1.default, cidrBlock: 198.51.100.0/24")
		c.addGateway("g", tc.spec).Status = formerStatus(tc.kind)
		c.round()
		var got []string
		for _, claim := range c.last.Claims() {
			if strings.Contains(claim.Name, "external") {
				got = append(got, map[bool]string{true: fmt.Sprint(claim.Choices), false: "-"}[claim.Inherited])
			}
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s with %s inherits %q, want %s", tc.kind, tc.spec, got, tc.want)
		}
	}
}

func TestKubeOVNsStatusStaysUntilTheGatewayCanRun(t *testing.T) {
	c := newCluster(t, 2)
	g := c.addGateway("g", "replicas: 2, externalSubnet: missing")
	g.Status = formerStatus("Deployment")
	c.round()
	if got := c.statuses["g"]; got.Ready || got.Workload.Kind != "Deployment" || !slices.Equal(got.ExternalIPs, g.Status.ExternalIPs) {
		t.Errorf("status = %+v", got)
	}
	c.edit(g, "externalSubnet: outside")
	c.settle()
	if got := c.statuses["g"]; !got.Ready || got.Workload.Kind != "DaemonSet" {
		t.Errorf("status = %+v", got)
	}
}
