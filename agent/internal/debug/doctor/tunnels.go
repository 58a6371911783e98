package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/inspect"
	"github.com/weftnet/weft/ovn/vswitch"
)

const (
	peersAtOnce = 64
	// probeRounds bounds the time spent on a large cluster in which nothing answers, in timeouts.
	probeRounds = 4
)

// peer is another node, and what became of the probes to it.
type peer struct {
	inspect.Chassis
	probed bool
	// overlay leads through the tunnel to the node's join address, and underlay to the tunnel's own.
	overlay, underlay path
}

// path is probed with a small packet, and with one of the size that pods need.
type path struct {
	to          netip.Addr
	size        int
	small, full error
}

func (p path) losesFullSize() bool { return p.small == nil && p.full != nil }

// probePeers pings every other node. Its error names what is missing, for report.skip.
func (e *exam) probePeers(ctx context.Context) (peers []peer, err error) {
	southbound, err := e.southbound()
	if err != nil {
		return nil, errors.New(southboundDatabase)
	}
	status, _ := within(ctx, e, e.agent.Status) // The agent's own check has the error.
	links, _ := e.links()
	if status.PodMTU == 0 || links[network.JoinInterface] == nil {
		return nil, errors.New(startedAgent)
	}
	bindings := southbound.Bindings()
	for _, chassis := range slices.DeleteFunc(southbound.Chassis(), e.isSelf) {
		p := peer{Chassis: chassis, underlay: path{to: chassis.Tunnel, size: status.PodMTU + vswitch.GeneveOverhead(chassis.Tunnel)}}
		if join := bindings[network.NodeRecordName(chassis.Node)].Addresses; len(join) > 0 {
			p.overlay = path{to: join[0], size: min(status.PodMTU, links[network.JoinInterface].Attrs().MTU)}
		}
		peers = append(peers, p)
	}
	starting, cancel := context.WithTimeout(ctx, (probeRounds-1)*e.timeout)
	defer cancel()
	var probing errgroup.Group
	probing.SetLimit(peersAtOnce)
	for i := range peers {
		probing.Go(func() error {
			if starting.Err() == nil {
				e.probe(ctx, &peers[i])
			}
			return nil
		})
	}
	return peers, probing.Wait()
}

func (e *exam) probe(ctx context.Context, p *peer) {
	var pings sync.WaitGroup
	for _, way := range []*path{&p.overlay, &p.underlay} {
		if way.to.IsValid() {
			pings.Go(func() { way.small = e.ping(ctx, way.to, smallPacket) })
			pings.Go(func() { way.full = e.ping(ctx, way.to, way.size) })
		}
	}
	pings.Wait()
	p.probed = true
}

func (e *exam) checkTunnels(_ context.Context, r *report) string {
	peers, err := e.probes()
	if err != nil {
		return r.skip(err.Error())
	}
	ports, err := e.switchPorts()
	if err != nil {
		return r.skip(switchDatabase)
	}
	tunnels := map[netip.Addr]*vswitch.Port{}
	for _, port := range ports {
		if remote, err := netip.ParseAddr(port.Options["remote_ip"]); err == nil {
			tunnels[remote] = &port
		}
	}
	for _, p := range peers {
		judgeTunnel(p, tunnels[p.Tunnel], r)
	}
	return "an echo came back through each of " + count(len(peers), "tunnel")
}

func judgeTunnel(p peer, port *vswitch.Port, r *report) {
	switch {
	case port == nil:
		r.fail(p.Node, fmt.Sprintf("there is no tunnel to %s", p.Tunnel), "ovn-controller makes tunnels; "+restartDaemon("ovn-controller"))
	case port.Error != "":
		r.fail(p.Node, "its tunnel cannot be made: "+port.Error,
			"load the modules geneve and vport-geneve, and see that nothing else has UDP port 6081")
	case !p.overlay.to.IsValid():
		r.warn(p.Node, "it is a chassis with no join address",
			"if the node is gone, delete its Node, or else its chassis with 'ovn-sbctl chassis-del'")
	case !p.probed:
		r.warn(p.Node, "there was no time to probe it", "mend the other tunnels, or lower --timeout")
	case p.overlay.small != nil && p.underlay.small != nil:
		r.fail(p.Node, fmt.Sprintf("it answers neither through the tunnel nor at %s: %v", p.Tunnel, p.underlay.small),
			"check that the node is up, and the network between the two")
	case p.overlay.small != nil:
		r.fail(p.Node, fmt.Sprintf("it answers at %s, but not through the tunnel at %s", p.Tunnel, p.overlay.to),
			"let UDP port 6081 pass both ways, and run 'weft doctor' there")
	}
}

func (e *exam) switchPorts() ([]vswitch.Port, error) {
	ovs, err := e.ovs()
	if err != nil {
		return nil, err
	}
	return ovs.Ports(integrationBridge)
}
