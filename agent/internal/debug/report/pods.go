package report

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
)

// Pods says how far each of the node's pods has got. record finds an address record by name.
func Pods(pods []*corev1.Pod, record func(name string) (*network.Record, error), ports []datapath.Port) []agentapi.Pod {
	interfaces := map[string]string{}
	for _, port := range ports {
		interfaces[port.Version] = port.Interface
	}
	reports := []agentapi.Pod{}
	for _, pod := range pods {
		if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		report := agentapi.Pod{Namespace: pod.Namespace, Name: pod.Name, State: agentapi.PodWaiting}
		if r, err := record(network.PodRecordName(pod.Namespace, pod.Name)); err == nil && r.PodUID == pod.UID {
			report.Vpc, report.Subnet, report.Port = r.Vpc, r.Subnet, r.Name
			report.Addresses, report.MAC = r.Addrs(), r.MAC.String()
			report.State = agentapi.PodAllocated
			report.Interface = interfaces[string(pod.UID)]
			if report.Interface != "" {
				report.State = agentapi.PodAttached
			}
		} else if refusal := pod.Annotations[network.AnnotationError]; refusal != "" {
			report.State, report.Message = agentapi.PodRefused, refusal
		}
		reports = append(reports, report)
	}
	return reports
}
