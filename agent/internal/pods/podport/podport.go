// Package podport gives each pod sandbox its interface, and takes it away again.
//
// It keeps no files. A sandbox's veth pair is named after the sandbox, and its
// alias says whose it is, so a new agent learns everything from the kernel.
//
// It touches the kernel's links, addresses and routes, and reaches Open vSwitch through its Datapath.
package podport

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
)

// Datapath connects veth pairs to OVN.
type Datapath interface {
	Attach(context.Context, datapath.Port) error
	WaitInstalled(ctx context.Context, name string) error
	Detach(ctx context.Context, name string) error
	Ports(context.Context) ([]datapath.Port, error)
	PodMTU() int
	Uncapped(datapath.Port) error
	QueuedBandwidth(iface string) (bitrate.Caps, error)
}

// Cluster is the node's view of the API server. Its caches must have synced.
type Cluster interface {
	Pod(namespace, name string) (*corev1.Pod, bool)
	AllPods() []*corev1.Pod
	Record(name string) (*network.Record, error)
	Networks() *network.Model
	Changed() <-chan struct{}
}

// Config holds a Manager's inputs.
type Config struct {
	// NodeNS is the node's network namespace; netns.None() is the process's own.
	NodeNS      netns.NsHandle
	Datapath    Datapath
	Cluster     Cluster
	ServiceCIDR []netip.Prefix
	// ServesHostPorts is true where eBPF serves TCP and UDP hostPorts, and false where portmap serves all.
	ServesHostPorts bool
	// ReadinessChecks each return once one more thing that a pod's first packet needs is in place.
	ReadinessChecks []ReadinessCheck
	// Warn gives a pod an Event.
	Warn func(pod *corev1.Pod, reason, message string)
	Log  *slog.Logger
}

// ReadinessCheck holds up ADD until something is ready for the pod, or fails it.
type ReadinessCheck func(context.Context, *corev1.Pod, *network.Record) error

// Manager carries out the CNI verbs. It is safe for concurrent use.
type Manager struct {
	Config
	// Successive sandboxes of a pod have different links and share one logical
	// port. A link's lock is taken before its port's.
	links, ports keyedMutex
	// warned belongs to Recap.
	warned map[warning]bool
}

// New returns a Manager.
func New(config Config) *Manager { return &Manager{Config: config} }

func logicalPort(record *network.Record, link, sandbox string, bandwidth bitrate.Caps) datapath.Port {
	return datapath.Port{
		Name: record.Name, Version: string(record.PodUID), Interface: link, Netns: sandbox,
		VPC: record.Vpc, MAC: record.MAC, Addresses: record.Addrs(), Bandwidth: bandwidth,
	}
}

// recordOf returns the pod's record, and not one left by an earlier pod of its name.
func (m *Manager) recordOf(pod *corev1.Pod) (*network.Record, error) {
	record, err := m.Cluster.Record(network.PodRecordName(pod.Namespace, pod.Name))
	if err == nil && record.PodUID != pod.UID {
		return nil, fmt.Errorf("IP/%s still belongs to an earlier pod of this name", record.Name)
	}
	return record, err
}
