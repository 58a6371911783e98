package network

import corev1 "k8s.io/api/core/v1"

// NeedsAddress is true from scheduling until the pod has ended or is gone. A terminating pod still sends.
func NeedsAddress(pod *corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !pod.Spec.HostNetwork && pod.Spec.NodeName != "" && !ended
}
