// Package mesh redirects pods' connections to the node's proxy, for the Services that the proxy has routes for.
//
// Nothing is set up before the first such Service. What is set up outlives the
// agent, and the next one learns the Services from the kernel's maps. It touches the
// kernel (eBPF, one namespace and its veth) and the files that describe pods to the proxy.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	programs "github.com/weftnet/weft/bpf/mesh"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// Config holds the inputs of a node's Mesh.
type Config struct {
	// NodeNS is the node's network namespace; netns.None() is the process's own.
	NodeNS netns.NsHandle
	// Namespace is the path of the one that the proxy listens in.
	Namespace, ClientsDir, PinDir string
	// CachePinDir has the flow cache's pins.
	CachePinDir string
	// GuardedFile must outlive a reboot.
	GuardedFile string
	Ports       func(context.Context) ([]Port, error)
	Record      func(name string) (*network.Record, error)
}

// Mesh is safe for concurrent use.
type Mesh struct {
	Config
	mu       sync.Mutex
	programs *programs.Programs // nil until needed
	// described holds the veths whose file this process has written.
	described map[int]bool
	// overShare names the namespaces of which the latest SetServices left some out.
	overShare error
	// recorded is what this process has last written to GuardedFile.
	recorded []agentapi.MeshService
}

// New returns a Mesh whose first Sync takes over what an earlier agent left.
func New(config Config) *Mesh { return &Mesh{Config: config, described: map[int]bool{}} }

// Close releases this process's handles. The programs stay attached.
func (m *Mesh) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.programs != nil {
		m.programs.Close()
	}
}

// locked runs f in the node's namespace with the programs loaded, unless they are neither needed nor there.
func (m *Mesh) locked(needed bool, f func() error) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.programs == nil {
		if !needed && !programs.Pinned(m.PinDir) {
			return nil
		}
		m.programs, err = programs.Load(m.PinDir, m.CachePinDir)
		if err != nil {
			return err
		}
	}
	return namespaces.Do(m.NodeNS, f)
}

// SetServices replaces the routed Services. Pods that had none before get them at the next Sync.
func (m *Mesh) SetServices(services []agentapi.MeshService) error {
	services, overShare := withinShares(services, room)
	wanted := make([]programs.Service, len(services))
	for i, s := range services {
		wanted[i] = programs.Service{
			Audience: programs.Audience{VPC: s.Vpc, Namespace: s.Namespace}, Address: s.Address, Guarded: s.Guarded,
		}
	}
	return m.locked(len(wanted) > 0, func() error {
		m.overShare = overShare
		return errors.Join(m.connectProxy(), m.programs.SetServices(wanted), m.record(services))
	})
}

// Admit returns once the routes apply to the first connection of a pod whose port is attached.
func (m *Mesh) Admit(ctx context.Context, record *network.Record) error {
	return m.locked(false, func() error {
		ports, err := m.Ports(ctx)
		for _, port := range ports {
			if port.Name == record.Name {
				_, err = m.connectPod(port)
			}
		}
		return err
	})
}

// Sync runs the programs for the pods that need them, and for no other, whatever others have done to them.
func (m *Mesh) Sync(ctx context.Context) error {
	var ports []Port
	err := m.locked(false, func() (err error) {
		ports, err = m.Ports(ctx)
		return errors.Join(err, m.overShare, m.programs.Repair(), m.connectProxy(), m.programs.Sweep(m.connections))
	})
	// Attaching takes milliseconds, so the lock is let go between pods.
	for _, port := range ports {
		err = errors.Join(err, m.locked(false, func() error { _, err := m.connectPod(port); return err }))
	}
	return errors.Join(err, m.locked(false, func() error { return m.removeUnused(ctx) }))
}

// connectPod returns the ifindex of the port's veth if the programs should run there, or else 0.
func (m *Mesh) connectPod(port Port) (ifindex int, err error) {
	record, recordErr := m.Record(port.Name)
	isPod := port.Version != ""
	current := recordErr == nil && string(record.PodUID) == port.Version
	hasNoRoutes := current && !m.programs.Concerns(programs.Audience{VPC: port.VPC, Namespace: record.Namespace})
	if !isPod || hasNoRoutes {
		return 0, nil
	}
	link, err := netlink.LinkByName(port.Interface)
	if veth.IsAbsent(err) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("find %s: %w", port.Interface, err)
	}
	// A pod that has outlived its record keeps what it has.
	ifindex = link.Attrs().Index
	if !current {
		return ifindex, nil
	}
	if !m.described[ifindex] {
		client := agentapi.MeshClient{
			Veth: ifindex, Vpc: port.VPC, Namespace: record.Namespace, Netns: port.Netns, Addresses: port.Addresses,
		}
		if err := errors.Join(os.MkdirAll(m.ClientsDir, 0o700), client.Write(m.ClientsDir)); err != nil {
			return ifindex, fmt.Errorf("describe %s to the proxy: %w", port.Name, err)
		}
		m.described[ifindex] = true
	}
	return ifindex, m.programs.SetClient(programs.Client{
		Audience: programs.Audience{VPC: port.VPC, Namespace: record.Namespace}, Veth: ifindex, Addresses: port.Addresses,
	})
}

func (m *Mesh) removeUnused(ctx context.Context) error {
	ports, err := m.Ports(ctx)
	if err != nil {
		return err
	}
	used := map[int]bool{}
	for _, port := range ports {
		ifindex, err := m.connectPod(port)
		if err != nil && ifindex == 0 {
			return err
		}
		used[ifindex] = true
	}
	if err := m.programs.KeepClients(func(veth int) bool { return used[veth] }); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(m.ClientsDir, "*"))
	for _, file := range files {
		if ifindex, notNumber := strconv.Atoi(filepath.Base(file)); notNumber != nil || !used[ifindex] {
			delete(m.described, ifindex)
			err = errors.Join(err, os.Remove(file))
		}
	}
	return err
}
