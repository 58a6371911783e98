package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// EventRecorder records Events from a component on a node, in the background, until ctx ends.
func (c *Client) EventRecorder(ctx context.Context, component, node string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: c.CoreV1().Events("")})
	return broadcaster.NewRecorder(Scheme, corev1.EventSource{Component: component, Host: node})
}
