package controlplane

import (
	"context"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// maxEventsPerReport keeps one bad object from flooding the API server.
const maxEventsPerReport = 10

const echoDelay = time.Second

// Term holds what lasts for one term of office. Its caches have synced, and a change in them starts a pass.
type Term struct {
	// Kube refuses to change objects once the lease may have expired.
	Kube   *kube.Client
	Log    *slog.Logger
	Events record.EventRecorder

	Vpcs       *kube.Cache[*kubeovnv1.Vpc]
	Subnets    *kube.Cache[*kubeovnv1.Subnet]
	IPPools    *kube.Cache[*kubeovnv1.IPPool]
	Namespaces *kube.Cache[*corev1.Namespace]
	Nodes      *kube.Cache[*corev1.Node]
	// Pods keeps only the metadata, the node, hostNetwork, container ports and the phase.
	Pods *kube.Cache[*corev1.Pod]

	wake       kube.Trigger
	echoed     atomic.Bool
	writes     *writeQueue
	silentHops atomic.Pointer[map[string][]netip.Addr]
}

// StartTerm starts the caches of a term that ends with ctx, and waits for them. Events name node as their source.
func StartTerm(ctx context.Context, client *kube.Client, node string, log *slog.Logger) (*Term, error) {
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	t := &Term{
		Kube: client, Log: log,
		Events:     events.NewRecorder(kube.Scheme, corev1.EventSource{Component: "weft", Host: node}),
		Vpcs:       client.Informers.Vpcs(ctx),
		Subnets:    client.Informers.Subnets(ctx),
		IPPools:    client.Informers.IPPools(ctx),
		Namespaces: client.Informers.Namespaces(ctx),
		Nodes:      client.Informers.Nodes(ctx),
		Pods:       client.Informers.Pods(ctx),
		wake:       kube.NewTrigger(),
		writes:     startWriteQueue(ctx, log),
	}
	t.Vpcs.Notify(t.Wake)
	t.Subnets.OnChange(func(before, after *kubeovnv1.Subnet) { t.WakeUnless(onlyRecounted(before, after)) })
	t.IPPools.Notify(t.Wake)
	return t, kube.CatchUp(ctx, t.Vpcs, t.Subnets, t.IPPools, t.Namespaces, t.Nodes, t.Pods)
}

func onlyRecounted(before, after *kubeovnv1.Subnet) bool {
	return before != nil && after != nil && before.UID == after.UID && before.Generation == after.Generation &&
		(before.DeletionTimestamp == nil) == (after.DeletionTimestamp == nil) && network.InUse(before) == network.InUse(after) &&
		(before.Status.V4UsingIPs != after.Status.V4UsingIPs || before.Status.V6UsingIPs != after.Status.V6UsingIPs)
}

// Wake asks for a pass, and never blocks.
func (t *Term) Wake() { t.wake.Fire() }

// Woken receives once for any number of calls to Wake.
func (t *Term) Woken() kube.Trigger { return t.wake }

// WakeUnless puts off the pass if a change looks like the echo of our own write. A pass costs as much as
// the cluster is large, so one for each echo would make the cost of a cold start grow with the square.
func (t *Term) WakeUnless(echo bool) {
	if !echo {
		t.Wake()
	} else if t.echoed.CompareAndSwap(false, true) {
		time.AfterFunc(echoDelay, func() {
			t.echoed.Store(false)
			t.Wake()
		})
	}
}

// WakeAfter asks for a pass after a delay.
func (t *Term) WakeAfter(delay time.Duration) { time.AfterFunc(delay, t.Wake) }

// Write runs write in the background, in place of any that still waits under
// the same key, and retries it on failure. A conflict or a missing object is not
// retried: the change that caused it starts a pass, which must ask again.
func (t *Term) Write(key string, write func(context.Context) error) { t.writes.submit(key, write) }

// Announce records an Event on object for each problem.
func (t *Term) Announce(object runtime.Object, problems problem.List) {
	for _, p := range problems[:min(len(problems), maxEventsPerReport)] {
		t.Events.Event(object, corev1.EventTypeWarning, p.Reason, p.Detail())
	}
}

// Namespace returns what binding needs of a namespace. ok is false while the cache lacks it.
func (t *Term) Namespace(name string) (ns network.Namespace, ok bool) {
	object, ok := t.Namespaces.Get(metav1.NamespaceNone, name)
	if !ok {
		return network.Namespace{Name: name}, false
	}
	return network.Namespace{Name: name, Labels: object.Labels}, true
}
