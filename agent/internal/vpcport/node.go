package vpcport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

const (
	lease         = 10 * time.Minute
	linkPrefix    = "wv"
	innerName     = "eth0"
	ensureTimeout = 30 * time.Second
)

// Config holds the inputs of a node's Ports.
type Config struct {
	// NodeNS is the node's network namespace; netns.None() is the process's own.
	NodeNS netns.NsHandle
	// NamespacePrefix, followed by a VPC's name, is the path of the namespace in it.
	NamespacePrefix string
	Datapath        *datapath.Datapath
	Model           func() *network.Model
	Join            func() (*network.Record, error)
	// Publish makes the Node's Annotation list these VPCs.
	Publish func(ctx context.Context, vpcs []string) error
	Now     func() time.Time
}

// Ports keeps one node's ports. It is safe for concurrent use.
type Ports struct {
	Config
	mu      sync.Mutex // held while a port is made or removed
	expires map[string]time.Time
}

// New takes over the ports that an earlier agent left, each with a fresh lease.
func New(config Config) *Ports {
	p := &Ports{Config: config, expires: map[string]time.Time{}}
	paths, _ := filepath.Glob(p.NamespacePrefix + "*") // The pattern is well formed.
	for _, path := range paths {
		p.expires[strings.TrimPrefix(path, p.NamespacePrefix)] = p.Now().Add(lease)
	}
	return p
}

// Ensure makes the port into a VPC or renews its lease, and returns once packets pass.
func (p *Ports) Ensure(ctx context.Context, vpc string) (agentapi.VPCPort, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	planned, end, err := p.renew(ctx, vpc)
	if err != nil {
		return agentapi.VPCPort{}, fmt.Errorf("make a port into Vpc %q: %w", vpc, err)
	}
	defer end.Close()
	err = p.Datapath.WaitInstalled(ctx, planned.name)
	for _, gateway := range planned.gateways {
		if err == nil {
			err = end.Resolve(ctx, gateway)
		}
	}
	if err != nil {
		return agentapi.VPCPort{}, fmt.Errorf("wait for the leader to connect the port into Vpc %q (see the Node's Events): %w", vpc, err)
	}
	return agentapi.VPCPort{Namespace: p.NamespacePrefix + vpc, Addresses: ipnet.Addrs(planned.addresses)}, nil
}

func (p *Ports) renew(ctx context.Context, vpc string) (port, veth.End, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	model := p.Model()
	v, err := usable(model, vpc)
	if err != nil {
		return port{}, veth.End{}, err
	}
	_, known := p.expires[vpc]
	p.expires[vpc] = p.Now().Add(lease)
	if !known {
		if err := p.publish(ctx); err != nil {
			return port{}, veth.End{}, err
		}
	}
	return p.plumb(ctx, model.Config, v)
}

// hold is Ensure for a caller that comes often and does not wait. Sync repairs what it holds.
func (p *Ports) hold(ctx context.Context, vpc string) (port, error) {
	p.mu.Lock()
	_, known := p.expires[vpc]
	if known {
		p.expires[vpc] = p.Now().Add(lease)
	}
	p.mu.Unlock()
	if !known {
		planned, end, err := p.renew(ctx, vpc)
		if err == nil {
			end.Close()
		}
		return planned, err
	}
	model := p.Model()
	v, err := usable(model, vpc)
	if err != nil {
		return port{}, err
	}
	join, err := p.Join()
	if err != nil {
		return port{}, err
	}
	return planPort(model.Config, v, join).forThisKernel(), nil
}

// Sync repairs the ports in use, and removes those whose lease or VPC has gone.
func (p *Ports) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	model := p.Model()
	var errs []error
	for vpc, expiry := range p.expires {
		v, err := usable(model, vpc)
		if err != nil || p.Now().After(expiry) {
			errs = append(errs, p.remove(vpc))
			continue
		}
		_, end, err := p.plumb(ctx, model.Config, v)
		if err == nil {
			end.Close()
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, p.detachUnused(ctx), p.publish(ctx))...)
}

func (p *Ports) publish(ctx context.Context) error {
	return p.Publish(ctx, slices.Sorted(maps.Keys(p.expires)))
}

func linkName(vpc string) string { return linkPrefix + northbound.Digest(vpc)[:12] }

// plumb returns the port's inner end, which the caller closes.
func (p *Ports) plumb(ctx context.Context, ranges network.Config, v *network.Vpc) (port, veth.End, error) {
	join, err := p.Join()
	if err != nil {
		return port{}, veth.End{}, err
	}
	planned := planPort(ranges, v, join).forThisKernel()
	path := p.NamespacePrefix + v.Name
	if !namespaces.Exists(path) {
		// The link may still lead to a namespace that has lost its name.
		if err := veth.Delete(p.NodeNS, linkName(v.Name)); err != nil {
			return port{}, veth.End{}, err
		}
	}
	ns, err := namespaces.Ensure(path)
	if err != nil {
		return port{}, veth.End{}, err
	}
	defer ns.Close()
	end, err := veth.Ensure(veth.Pair{
		OuterNS: p.NodeNS, InnerNS: ns, Outer: linkName(v.Name), Inner: innerName,
		MAC: planned.mac, MTU: p.Datapath.PodMTU(), Addresses: planned.addresses,
	})
	if err != nil {
		return port{}, veth.End{}, err
	}
	for _, gateway := range planned.gateways {
		err = errors.Join(err, end.SetRoute(ipnet.Default(gateway), gateway))
	}
	err = errors.Join(err, p.Datapath.Attach(ctx, datapath.Port{
		Name: planned.name, Interface: linkName(v.Name), Netns: path, VPC: v.Name, MAC: planned.mac, Addresses: planned.sources(),
	}))
	if err != nil {
		end.Close()
	}
	return planned, end, err
}

func (p *Ports) remove(vpc string) error {
	err := errors.Join(veth.Delete(p.NodeNS, linkName(vpc)), namespaces.Remove(p.NamespacePrefix+vpc))
	if err == nil {
		delete(p.expires, vpc)
	}
	return err
}

// detachUnused also covers a reboot, which Open vSwitch's database outlives and the namespaces do not.
func (p *Ports) detachUnused(ctx context.Context) error {
	attached, err := p.Datapath.Ports(ctx)
	for _, port := range attached {
		if _, inUse := p.expires[port.VPC]; !inUse && port.Interface == linkName(port.VPC) {
			err = errors.Join(err, p.Datapath.Detach(ctx, port.Name))
		}
	}
	return err
}
