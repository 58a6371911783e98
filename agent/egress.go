package agent

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/bgp"
	egressnode "github.com/weftnet/weft/egress/node"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
)

func startEgress(ctx context.Context, n *node) error {
	replicas := egressnode.New(ctx, egressnode.Config{
		Name: n.config.NodeName, Kube: n.kube, Namespace: n.config.Namespace, Switch: egressSwitch{n.datapath},
		NetnsDir: filepath.Dir(agentapi.VPCNamespacePrefix), Southbound: n.config.Southbound, ShowSessions: n.bfd.Add, BGP: egressBGP{n.bgp},
		Hosts: n.clusterHosts, Logger: n.log.With("part", "egress"),
	})
	if err := replicas.Start(ctx); err != nil {
		return err
	}
	n.egress.Store(replicas)
	n.run(ctx, "egress", replicas.Run)
	n.metrics.MustRegister(replicas)
	n.egressGateways = replicas.Gateways
	agentapi.Handle(n.api, "GET "+agentapi.EgressPath, func(*http.Request) ([]agentapi.EgressGateway, error) { return replicas.Gateways(), nil })
	return nil
}

func (n *node) clusterHosts() egressnode.Hosts {
	hosts := egressnode.Hosts{Addrs: slices.Collect(maps.Keys(network.NodesByAddress(n.allNodes.List()))), Ports: slices.Clone(n.config.ownPorts)}
	for _, database := range nodegateway.DatabaseEndpoints(n.config.Northbound + "," + n.config.Southbound) {
		hosts.Addrs, hosts.Ports = append(hosts.Addrs, database.Addr()), append(hosts.Ports, database.Port())
	}
	slices.SortFunc(hosts.Addrs, netip.Addr.Compare)
	slices.Sort(hosts.Ports)
	return egressnode.Hosts{Addrs: slices.Compact(hosts.Addrs), Ports: slices.Compact(hosts.Ports)}
}

// egressBGP is the announcer as the egress package needs it.
type egressBGP struct{ *bgp.Announcer }

func (b egressBGP) Announce(owner, conf string, routes []egressnode.Route) {
	announcement := bgp.Announcement{Conf: conf}
	for _, route := range routes {
		announcement.Routes = append(announcement.Routes, bgp.Route{Prefix: route.Prefix, NextHop: route.NextHop})
	}
	b.Announcer.Announce(owner, announcement)
}

// egressLabel marks the ports of egress replicas among the datapath's.
const egressLabel = "egress"

// egressSwitch is the datapath as the egress package needs it.
type egressSwitch struct{ datapath *datapath.Datapath }

func (s egressSwitch) MTU() int { return s.datapath.PodMTU() }

func (s egressSwitch) ProviderPort(ctx context.Context, iface string, vlan int, claim bool) (string, error) {
	return s.datapath.ProviderPort(ctx, iface, vlan, claim)
}

func (s egressSwitch) PruneProviderPorts(ctx context.Context, keep []string) error {
	return s.datapath.PruneProviderPorts(ctx, keep)
}

func (s egressSwitch) Attach(ctx context.Context, port egressnode.LogicalPort) error {
	return s.datapath.Attach(ctx, datapath.Port{
		Name: port.Port, VPC: port.VPC, Interface: port.Interface, Netns: port.Netns, MAC: port.MAC,
		Forwards: true, Labels: map[string]string{egressLabel: "true"},
	})
}

func (s egressSwitch) Detach(ctx context.Context, iface string) error {
	ports, err := s.datapath.Ports(ctx)
	for _, port := range ports {
		if port.Interface == iface {
			err = errors.Join(err, s.datapath.Detach(ctx, port.Name))
		}
	}
	return err
}

func (s egressSwitch) Interfaces(ctx context.Context) (interfaces []string, err error) {
	ports, err := s.datapath.Ports(ctx)
	for _, port := range ports {
		if port.Labels[egressLabel] != "" {
			interfaces = append(interfaces, port.Interface)
		}
	}
	return interfaces, err
}
