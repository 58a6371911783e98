package podport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

const (
	addTimeout  = 90 * time.Second
	undoTimeout = 10 * time.Second
	// refusalGrace lets the leader think again about a pod that was created together with its Subnet.
	refusalGrace = 2 * time.Second
	// gatewayTimeout is short, since a tenant's ACL may rightly keep the gateway silent.
	gatewayTimeout = 5 * time.Second
)

// Add gives a sandbox its interface, and returns once the pod's first packet will pass. A failure leaves nothing behind.
func (m *Manager) Add(ctx context.Context, request cniapi.Request) (cniapi.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, addTimeout)
	defer cancel()
	sandbox, err := m.openSandbox(request.Netns)
	if err != nil {
		return cniapi.Result{}, err
	}
	defer sandbox.Close()
	unlock, err := m.links.lock(ctx, request.HostInterface())
	if err != nil {
		return cniapi.Result{}, err
	}
	defer unlock()
	pod, record, err := m.awaitRecord(ctx, request)
	if err != nil {
		return cniapi.Result{}, err
	}
	if err := m.checkHostPorts(request, pod, record); err != nil {
		return cniapi.Result{}, err
	}
	if err := namespaces.CheckFamilies(record.Addrs()...); err != nil {
		return cniapi.Result{}, fmt.Errorf("join Subnet %q: %w", record.Subnet, err)
	}
	result, err := m.connect(ctx, request, sandbox, pod, record)
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		return cniapi.Result{}, errors.Join(err, m.remove(undo, request.HostInterface()))
	}
	return result, nil
}

func (m *Manager) openSandbox(path string) (netns.NsHandle, error) {
	if !namespaces.Exists(path) {
		return netns.None(), fmt.Errorf("the agent sees no network namespace at %q; the runtime must keep them in /run/netns", path)
	}
	sandbox, err := netns.GetFromPath(path)
	if err != nil {
		return netns.None(), fmt.Errorf("open %s: %w", path, err)
	}
	err = namespaces.Do(m.NodeNS, func() error {
		node, err := netns.GetFromPath("/proc/thread-self/ns/net")
		if err != nil {
			return err
		}
		defer node.Close()
		if node.Equal(sandbox) {
			return fmt.Errorf("%s is the node's own network namespace, not a sandbox's", path)
		}
		return nil
	})
	if err != nil {
		sandbox.Close()
	}
	return sandbox, err
}

func (m *Manager) awaitRecord(ctx context.Context, request cniapi.Request) (*corev1.Pod, *network.Record, error) {
	if request.PodNamespace == "" || request.PodName == "" {
		return nil, nil, errors.New("CNI_ARGS lacks K8S_POD_NAMESPACE or K8S_POD_NAME; Weft connects only Kubernetes pods")
	}
	var refusalStands <-chan time.Time
	for {
		changed := m.Cluster.Changed()
		pod, record, err := m.lookUp(request)
		if err == nil {
			return pod, record, nil
		}
		if pod == nil || pod.Annotations[network.AnnotationError] == "" {
			refusalStands = nil
		} else {
			err = errors.New(pod.Annotations[network.AnnotationError])
			if refusalStands == nil {
				refusalStands = time.After(refusalGrace)
			}
		}
		select {
		case <-changed:
			if pod != nil && !m.stillRuns(request) {
				return nil, nil, errors.New("the pod was deleted while it waited for its address")
			}
			continue
		case <-refusalStands:
		case <-ctx.Done():
		}
		return nil, nil, fmt.Errorf("no address for pod %s/%s: %w", request.PodNamespace, request.PodName, err)
	}
}

func (m *Manager) stillRuns(request cniapi.Request) bool {
	pod, _, _ := m.lookUp(request)
	return pod != nil && pod.DeletionTimestamp == nil
}

// lookUp returns the request's pod if it is known, even when it has no record.
func (m *Manager) lookUp(request cniapi.Request) (*corev1.Pod, *network.Record, error) {
	pod, found := m.Cluster.Pod(request.PodNamespace, request.PodName)
	// The runtime knows a static pod by another UID than the API server does.
	if !found || request.PodUID != "" && request.PodUID != cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID)) {
		return nil, nil, errors.New("the API server does not show that pod on this node")
	}
	record, err := m.recordOf(pod)
	return pod, record, err
}

func (m *Manager) wanted(pod *corev1.Pod, record *network.Record) (cniapi.Result, error) {
	record = m.grown(record)
	routes, err := podRoutes(record, pod.Annotations[network.AnnotationRoutes])
	// A larger packet would be lost in the tunnel.
	largest := m.Datapath.PodMTU()
	return cniapi.Result{
		MAC: record.MAC.String(), MTU: min(cmp.Or(record.MTU, largest), largest),
		Addresses: record.Addresses, Gateways: record.Gateways, Routes: append(routes, serviceRoutes(record, m.ServiceCIDR, routes)...),
	}, err
}

func (m *Manager) connect(
	ctx context.Context, request cniapi.Request, sandbox netns.NsHandle, pod *corev1.Pod, record *network.Record,
) (cniapi.Result, error) {
	result, err := m.wanted(pod, record)
	if err != nil {
		return result, err
	}
	bandwidth, err := firstBandwidth(pod)
	if err != nil {
		return result, err
	}
	end, err := veth.Ensure(veth.Pair{
		OuterNS: m.NodeNS, InnerNS: sandbox, Outer: request.HostInterface(), Inner: request.Interface,
		Alias: aliasFor(pod.UID, request.Netns), MAC: record.MAC, MTU: result.MTU, Addresses: result.Addresses,
	})
	if err != nil {
		return result, err
	}
	defer end.Close()
	if err := setRoutes(end, result.Routes); err != nil {
		return result, err
	}
	if err := m.attach(ctx, logicalPort(record, request.HostInterface(), request.Netns, bandwidth)); err != nil {
		return result, err
	}
	if err := m.Datapath.WaitInstalled(ctx, record.Name); err != nil {
		return result, err
	}
	for _, await := range m.ReadinessChecks {
		if err := await(ctx, pod, record); err != nil {
			return result, err
		}
	}
	m.awaitGateways(ctx, end, record)
	// Neighbours may still hold the MAC address of an earlier pod that had these addresses.
	return result, errors.Join(garp.Send(sandbox, request.Interface, record.Addrs()...), context.Cause(ctx))
}

func setRoutes(end veth.End, routes []cniapi.Route) error {
	for _, route := range routes {
		if err := end.SetRoute(route.Destination, route.Gateway); err != nil {
			return err
		}
	}
	return nil
}

// awaitGateways covers the moment between ovn-installed, which speaks of
// OpenFlow tables, and the datapath's dropping what it has cached about the port.
func (m *Manager) awaitGateways(ctx context.Context, end veth.End, record *network.Record) {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	for _, gateway := range record.Gateways {
		if err := end.Resolve(ctx, gateway); err != nil {
			m.Log.Warn("starting a pod whose gateway is silent", "port", record.Name, "error", err)
		}
	}
}
