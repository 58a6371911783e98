package leader

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
)

func describeBFDPort(port *network.BFDPort, nodes func() []*corev1.Node) (status kubeovnv1.BFDPortStatus) {
	if port == nil {
		return status
	}
	status.Name, status.IP = port.Name, network.Join(port.Addrs)
	for _, node := range port.Candidates(nodes()) {
		status.Nodes = append(status.Nodes, node.Name)
	}
	slices.Sort(status.Nodes)
	return status
}

func describeExternals(status *kubeovnv1.VpcStatus, v *network.Vpc) {
	status.EnableExternal, status.ExtraExternalSubnets = len(v.Externals) > 0, nil
	status.EnableBFD = status.EnableExternal && v.Externals[0].BFD
	for _, link := range v.Externals {
		if slices.Contains(v.Object.Spec.ExtraExternalSubnets, link.Subnet.Name) {
			status.ExtraExternalSubnets = append(status.ExtraExternalSubnets, link.Subnet.Name)
		}
	}
}
