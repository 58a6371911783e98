package flows

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Attached returns those of the node's pods that have one of these ports.
func Attached(pods []*corev1.Pod, ports []datapath.Port) (attached []Pod) {
	owners := map[string]problem.Ref{}
	for _, pod := range pods {
		owners[network.PodRecordName(pod.Namespace, pod.Name)] = problem.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
	}
	for _, port := range ports {
		if owner, ok := owners[port.Name]; ok {
			attached = append(attached, Pod{Ref: owner, Port: port})
		}
	}
	return attached
}
