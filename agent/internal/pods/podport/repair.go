package podport

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// podInterface is the name that Kubernetes' runtimes give a pod's first interface.
const podInterface = "eth0"

// Repair makes up for CNI calls that no agent received, for a lost switch database and
// for links deleted by hand. It removes the ports and links whose sandbox or pod
// is gone, and gives a running pod whichever of the two it lacks.
func (m *Manager) Repair(ctx context.Context) error {
	ports, err := m.Datapath.Ports(ctx)
	if err != nil {
		return err
	}
	// Links are listed before pods: ADD saw the pod in the cache before it made the link.
	links, err := m.sandboxLinks()
	if err != nil {
		return err
	}
	pods := map[types.UID]*corev1.Pod{}
	for _, pod := range m.Cluster.AllPods() {
		pods[pod.UID] = pod
	}
	var errs []error
	for _, port := range ports {
		isItsLink := func(l sandboxLink) bool { return l.name == port.Interface }
		if linkName.MatchString(port.Interface) && !slices.ContainsFunc(links, isItsLink) {
			errs = append(errs, m.ifIdle(port.Interface, func() error { return m.mendOrphan(ctx, port, pods[types.UID(port.Version)]) }))
		}
	}
	for _, link := range links {
		errs = append(errs, m.ifIdle(link.name, func() error {
			pod := pods[link.pod]
			if pod == nil {
				m.Log.Info("removing the interface of a deleted pod", "interface", link.name, "uid", link.pod)
				return m.remove(ctx, link.name)
			}
			if slices.ContainsFunc(ports, func(p datapath.Port) bool { return p.Version == string(link.pod) }) {
				return nil
			}
			return m.reattach(ctx, link, pod)
		}))
	}
	return errors.Join(errs...)
}

func (m *Manager) linkExists(name string) (bool, error) {
	end, err := veth.Open(m.NodeNS, name)
	if veth.IsAbsent(err) {
		return false, nil
	}
	if err == nil {
		end.Close()
	}
	return err == nil, err
}

// mendOrphan deals with a port that has lost its link. The pod is nil if it is gone.
func (m *Manager) mendOrphan(ctx context.Context, port datapath.Port, pod *corev1.Pod) error {
	if exists, err := m.linkExists(port.Interface); exists || err != nil {
		return err
	}
	if pod != nil && pod.Status.Phase == corev1.PodRunning && namespaces.Exists(port.Netns) {
		if record, err := m.recordOf(pod); err == nil {
			return m.relink(ctx, port, pod, record)
		}
	}
	m.Log.Info("removing a port whose sandbox is gone", "port", port.Name, "interface", port.Interface)
	return m.detach(ctx, port.Interface)
}

// relink makes a running pod's deleted interface again. The runtime will not, since it calls ADD only once for a sandbox.
func (m *Manager) relink(ctx context.Context, port datapath.Port, pod *corev1.Pod, record *network.Record) error {
	unlock, err := m.ports.lock(ctx, port.Name)
	if err != nil {
		return err
	}
	defer unlock()
	// A later sandbox may have taken the port before the lock was ours.
	if _, found, err := m.findPort(ctx, func(p datapath.Port) bool { return p.Interface == port.Interface }); !found {
		return err
	}
	want, err := m.wanted(pod, record)
	if err != nil {
		return err
	}
	sandbox, err := m.openSandbox(port.Netns)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	m.Log.Warn("restoring the deleted interface of a running pod", "port", port.Name, "interface", port.Interface)
	end, err := veth.Ensure(veth.Pair{
		OuterNS: m.NodeNS, InnerNS: sandbox, Outer: port.Interface, Inner: podInterface,
		Alias: aliasFor(pod.UID, port.Netns), MAC: record.MAC, MTU: want.MTU, Addresses: want.Addresses,
	})
	if err != nil {
		return err
	}
	defer end.Close()
	return errors.Join(setRoutes(end, want.Routes), m.Datapath.Attach(ctx, port))
}

func (m *Manager) reattach(ctx context.Context, link sandboxLink, pod *corev1.Pod) error {
	record, noRecord := m.recordOf(pod)
	if noRecord != nil {
		return nil // A pod that has finished gives up its address before its sandbox goes.
	}
	unlock, err := m.ports.lock(ctx, record.Name)
	if err != nil {
		return err
	}
	defer unlock()
	if _, taken, err := m.findPort(ctx, func(p datapath.Port) bool { return p.Name == record.Name }); taken || err != nil {
		return err
	}
	if exists, err := m.linkExists(link.name); !exists {
		return err
	}
	inForce, err := m.Datapath.QueuedBandwidth(link.name)
	if err != nil {
		return err
	}
	bandwidth, _ := bandwidthOf(pod, inForce) // Recap reports the problems.
	m.Log.Info("attaching a pod whose port was lost", "port", record.Name, "interface", link.name)
	return m.Datapath.Attach(ctx, logicalPort(record, link.name, link.sandbox, bandwidth))
}
