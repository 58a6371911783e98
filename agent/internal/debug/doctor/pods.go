package doctor

import (
	"context"
	"fmt"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
)

func (e *exam) checkAddresses(ctx context.Context, r *report) string {
	cluster, known := e.Cluster()
	pods, err := within(ctx, e, e.agent.Pods)
	if !known || err != nil {
		return r.skip(startedAgent)
	}
	for _, pod := range pods {
		if pod.State == agentapi.PodRefused {
			r.fail("pod "+pod.Namespace+"/"+pod.Name, "it gets no address: "+pod.Message, "do as the message says, or delete the pod")
		}
	}
	for _, subnet := range cluster.Subnets {
		judgeRoom(subnet, "IPv4", subnet.Status.V4UsingIPs, subnet.Status.V4AvailableIPs, r)
		judgeRoom(subnet, "IPv6", subnet.Status.V6UsingIPs, subnet.Status.V6AvailableIPs, r)
	}
	return "no pod here lacks one, and no Subnet is full"
}

// judgeRoom reports a Subnet that is running out of addresses. Only a full default Subnet
// is a failure, since any new pod may need it. Another may be full on purpose.
func judgeRoom(subnet *kubeovnv1.Subnet, family string, used, free float64, r *report) {
	const remedy = "widen its spec.cidrBlock, or trim its spec.excludeIps"
	subject, isDefault := "Subnet/"+subnet.Name, subnet.Name == network.DefaultSubnet
	switch {
	case used == 0:
	case free == 0 && isDefault:
		r.fail(subject, fmt.Sprintf("all of its %.0f %s addresses are taken, so no new pod can start in it", used, family), remedy)
	case free == 0, isDefault && 100*used/(used+free) >= pressure:
		r.warn(subject, fmt.Sprintf("%.0f of its %.0f %s addresses are taken", used, used+free, family), remedy)
	}
}
