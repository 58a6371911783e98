package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weftnet/weft/test/lab"
)

// Pod is a running pod. Its Place runs this machine's code in the pod's network namespace.
type Pod struct {
	Place
	Node   lab.Host
	Object *corev1.Pod
}

// PodOption edits a pod before it is created.
type PodOption func(*corev1.Pod)

// On puts the pod on a node.
func On(node lab.Host) PodOption {
	return func(p *corev1.Pod) { p.Spec.NodeName = string(node) }
}

// Annotated adds an annotation.
func Annotated(key, value string) PodOption {
	return func(p *corev1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, key, value) }
}

// Labelled adds a label.
func Labelled(key, value string) PodOption {
	return func(p *corev1.Pod) { metav1.SetMetaDataLabel(&p.ObjectMeta, key, value) }
}

// CreatePod creates a toolbox pod and does not wait. Create several, then AwaitPod each, to start them at once.
func (c *Cluster) CreatePod(namespace, name string, options ...PodOption) *corev1.Pod {
	c.T.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{{Name: "toolbox", Image: lab.ToolboxImage}},
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
		},
	}
	for _, option := range options {
		option(pod)
	}
	c.Create(pod)
	return pod
}

// Pod creates a toolbox pod and waits until it runs.
func (c *Cluster) Pod(namespace, name string, options ...PodOption) *Pod {
	c.T.Helper()
	c.CreatePod(namespace, name, options...)
	return c.AwaitPod(namespace, name)
}

// AwaitPod waits until a pod runs and has its addresses. It need not be ready.
func (c *Cluster) AwaitPod(namespace, name string) *Pod {
	c.T.Helper()
	obj := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	var sandbox lab.Sandbox
	c.Await(obj, func() (err error) {
		if obj.Status.Phase != corev1.PodRunning || len(obj.Status.PodIPs) == 0 || obj.DeletionTimestamp != nil {
			events, _ := c.events(obj)
			return fmt.Errorf("it is %s on %q, with Events %q", obj.Status.Phase, obj.Spec.NodeName, events)
		}
		sandbox, err = c.Lab.Sandbox(namespace, name)
		return err
	})
	pod := &Pod{Node: lab.Host(obj.Spec.NodeName), Object: obj, Place: Place{
		Name: namespace + "/" + name, Netns: sandbox.Netns, c: c,
		command: func(ctx context.Context, args ...string) *exec.Cmd { return c.Lab.PodCommand(ctx, sandbox, args...) },
	}}
	for _, ip := range obj.Status.PodIPs {
		if addr := netip.MustParseAddr(ip.IP); addr.Is4() {
			pod.IPv4 = addr
		} else {
			pod.IPv6 = addr
		}
	}
	return pod
}

// AwaitPods waits until exactly count pods with the label run, and returns them in order of name.
func (c *Cluster) AwaitPods(namespace, key, value string, count int) []*Pod {
	c.T.Helper()
	var list corev1.PodList
	c.Eventually(fmt.Sprintf("%d pods with %s=%s", count, key, value), func() error {
		err := c.Client.List(c.Context(), &list, client.InNamespace(namespace), client.MatchingLabels{key: value})
		if err == nil && len(list.Items) != count {
			return fmt.Errorf("there are %d", len(list.Items))
		}
		return err
	})
	var pods []*Pod
	for _, item := range list.Items {
		pods = append(pods, c.AwaitPod(namespace, item.Name))
	}
	return pods
}
