package agent

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/debug/bfdreport"
	"github.com/weftnet/weft/agent/internal/supervisor"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp"
	egressnode "github.com/weftnet/weft/egress/node"
	"github.com/weftnet/weft/internal/agentapi"
)

func startEgress(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster,
	dp *datapath.Datapath, announcer *bgp.Announcer, bfdSessions *bfdreport.Sources,
) (*egressnode.Runner, error) {
	sup.Step("egress")
	replicas := egressnode.New(ctx, egressnode.Config{
		Name: s.NodeName, Kube: c.client, Namespace: s.Namespace, Switch: egressSwitch{dp},
		NetnsDir: filepath.Dir(agentapi.VPCNamespacePrefix), Southbound: s.Southbound,
		ShowSessions: bfdSessions.Add, BGP: egressBGP{announcer},
		Hosts:  func() egressnode.Hosts { return egressnode.ClusterHosts(c.nodes.List(), s.databases, s.ownPorts) },
		Logger: sup.Log.With("part", "egress"),
	})
	if err := replicas.Start(ctx); err != nil {
		return nil, err
	}
	sup.Go(ctx, "egress", replicas.Run)
	sup.Metrics.MustRegister(replicas)
	agentapi.Handle(sup.API, "GET "+agentapi.EgressPath, func(*http.Request) ([]agentapi.EgressGateway, error) {
		return replicas.Gateways(), nil
	})
	return replicas, nil
}

// egressBGP is the announcer as the egress package needs it.
type egressBGP struct{ *bgp.Announcer }

func (b egressBGP) Announce(owner, conf string, own *kubeovnv1.BgpConfSpec, routes []egressnode.Route) {
	announcement := bgp.Announcement{Conf: conf, Own: own}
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

func (s egressSwitch) Steer(router net.HardwareAddr, hops []netip.Addr, to net.HardwareAddr) bool {
	return s.datapath.Steer(router, hops, to)
}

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
