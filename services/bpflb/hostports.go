package bpflb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/hostport"
)

func entryName(pod *corev1.Pod) string { return servicemap.HostPortsOf(pod.Namespace, pod.Name) }

// HostPortConfig holds the inputs of a node's HostPorts.
type HostPortConfig struct {
	Maps servicemap.Programmer
	// Addresses returns those of the node that take node ports.
	Addresses func() ([]netip.Addr, error)
	// Servers lists the sockets of the node's own processes.
	Servers func() ([]Server, error)
	// Reach returns once frontends can lead into a custom VPC.
	Reach func(ctx context.Context, vpc string) error
	// Warn tells a pod why one of its hostPorts is not served.
	Warn func(pod *corev1.Pod, message string)
}

// HostPorts keeps the hostPorts of the node's pods in its maps. It is safe for concurrent use.
type HostPorts struct {
	HostPortConfig
	planner *HostPortPlanner
	pods    *kube.Cache[*corev1.Pod]
	wake    kube.Trigger

	mu      sync.Mutex
	written map[string]hostport.Mapping
	// failures has, by name, the entries that the last sync could not write.
	failures map[string]error
	servers  nodeServers
}

// NewHostPorts returns HostPorts that have written nothing yet.
func NewHostPorts(planner *HostPortPlanner, config HostPortConfig) *HostPorts {
	view := planner.watcher.view
	h := &HostPorts{
		HostPortConfig: config, planner: planner, pods: view.Pods.Where(wantsHostPorts),
		wake: kube.NewTrigger(), written: map[string]hostport.Mapping{},
		servers: nodeServers{list: config.Servers, seen: map[Server]time.Time{}},
	}
	h.pods.Notify(h.wake.Fire)
	view.IPs.OnChange(func(before, after *kubeovnv1.IP) {
		spec := cmp.Or(after, before).Spec
		if _, found := h.pods.Get(spec.Namespace, spec.PodName); found {
			h.wake.Fire()
		}
	})
	return h
}

// Wake fires when a pod has changed. Call Sync around each Syncer.Sync too: a Service may take a port, or give one up.
func (h *HostPorts) Wake() <-chan struct{} { return h.wake }

// Sync writes what differs.
func (h *HostPorts) Sync() error {
	failures, err := h.sync()
	var all []error
	for name, failure := range failures {
		all = append(all, fmt.Errorf("write the hostPorts of %s: %w", name, failure))
	}
	return errors.Join(err, summarize(all))
}

// Admit returns once a new pod's hostPorts lead to it.
func (h *HostPorts) Admit(ctx context.Context, pod *corev1.Pod, record *network.Record) error {
	if len(hostport.Of(pod)) == 0 {
		return nil
	}
	h.mu.Lock()
	h.servers.listed = time.Time{}
	h.mu.Unlock()
	failures, err := h.sync()
	err = cmp.Or(err, failures[entryName(pod)])
	if err == nil && record.Vpc != network.DefaultVpc {
		err = h.Reach(ctx, record.Vpc)
	}
	if err != nil {
		return fmt.Errorf("serve the pod's hostPorts: %w", err)
	}
	return nil
}

// sync returns by name the entries that could not be written.
func (h *HostPorts) sync() (failures map[string]error, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wanted, err := h.plan()
	if err != nil {
		return nil, err
	}
	failures = map[string]error{}
	defer func() { h.failures = failures }()
	for name := range h.written {
		if _, stays := wanted[name]; stays {
			continue
		}
		if err := h.Maps.Upsert(name, nil, nil); err != nil {
			failures[name] = err
		} else {
			delete(h.written, name)
		}
	}
	// A pod may need a port that another lets go of later in the first round.
	for range 2 {
		for name, m := range wanted {
			before := h.written[name]
			h.warn(before, m)
			h.written[name] = m
			if h.failures[name] == nil && failures[name] == nil && reflect.DeepEqual(before.Frontends, m.Frontends) {
				continue
			}
			if err := h.Maps.Upsert(name, m.Frontends, nil); err != nil {
				failures[name] = err
			} else {
				delete(failures, name)
			}
		}
	}
	return failures, nil
}

func (h *HostPorts) warn(before, after hostport.Mapping) {
	for _, refusal := range after.Refusals {
		if !slices.Contains(before.Refusals, refusal) || before.UID != after.UID {
			h.Warn(after.Pod.Pod, refusal)
		}
	}
}

func (h *HostPorts) plan() (map[string]hostport.Mapping, error) {
	pods, wanted := h.pods.List(), map[string]hostport.Mapping{}
	if len(pods) == 0 {
		return wanted, nil
	}
	own, err := h.Addresses()
	if err != nil {
		return nil, fmt.Errorf("read the node's addresses: %w", err)
	}
	hasServer := func(port Server) bool {
		if h.isServed(port) {
			return false
		}
		held, failure := h.servers.hold(port, own)
		err = cmp.Or(err, failure)
		return held
	}
	for _, m := range h.planner.plan(pods, own, hasServer) {
		wanted[entryName(m.Pod.Pod)] = m
	}
	return wanted, err
}

// isServed reports whether this agent or an earlier one has given the port to a pod. That keeps
// it, since a runtime may open a socket there to keep the node's processes away.
func (h *HostPorts) isServed(port Server) bool {
	entry, found, _ := h.Maps.Lookup(hostport.Keys(port.Protocol, port.Address)[0]) // Upsert reports a broken map.
	return found && entry.Address == port.Address
}
