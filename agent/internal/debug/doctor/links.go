package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/ovn/vswitch"
)

// links returns the node's devices, by name.
func (e *exam) links() (map[string]netlink.Link, error) {
	handle, err := veth.Dial(e.Netns)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	all, err := veth.Dump(handle.LinkList)
	byName := map[string]netlink.Link{}
	for _, link := range all {
		byName[link.Attrs().Name] = link
	}
	return byName, err
}

// tunnelDevice returns the node's tunnel address, and the device that holds it, or nil.
// Its error names what is missing, for report.skip.
func (e *exam) tunnelDevice() (netip.Addr, *netlink.LinkAttrs, error) {
	ovs, err := e.ovs()
	if err != nil {
		return netip.Addr{}, nil, errors.New(switchDatabase)
	}
	root, _ := ovs.Root() // An empty one has no address.
	address, err := netip.ParseAddr(root.ExternalIDs["ovn-encap-ip"])
	if err != nil {
		return address, nil, errors.New(startedAgent)
	}
	handle, err := veth.Dial(e.Netns)
	if err != nil {
		return address, nil, err
	}
	defer handle.Close()
	all, err := veth.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	for _, held := range all {
		if ipnet.Addr(held.IP) != address {
			continue
		}
		// The userspace datapath keeps a copy of the address on br-phy.
		if link, err := handle.LinkByIndex(held.LinkIndex); err == nil && link.Attrs().Name != "br-phy" {
			return address, link.Attrs(), nil
		}
	}
	return address, nil, err
}

func (e *exam) checkUplinks(ctx context.Context, r *report) string {
	address, device, err := e.tunnelDevice()
	switch {
	case err != nil:
		return r.skip(err.Error())
	case device == nil:
		r.fail(address.String(), "no device holds this tunnel address", "restore the address, or set the chart's network.tunnelInterface")
		return ""
	case device.Flags&net.FlagRunning == 0:
		r.fail(device.Name, "it carries the tunnels, and is down or has no carrier", "bring it up, and check its cable and switch port")
	}
	gateways, err := within(ctx, e, func(ctx context.Context) ([]agentapi.EgressGateway, error) {
		return agentapi.Get[[]agentapi.EgressGateway](ctx, e.agent, agentapi.EgressPath)
	})
	if err != nil {
		return r.skip(startedAgent)
	}
	gateways = slices.DeleteFunc(gateways, func(g agentapi.EgressGateway) bool {
		return !slices.ContainsFunc(g.Replicas, func(replica agentapi.EgressReplica) bool { return replica.Node == e.Node })
	})
	for _, g := range gateways {
		e.judgeGateway(g, r)
	}
	return fmt.Sprintf("%s is up for the tunnels; %s here can forward", device.Name, count(len(gateways), "egress replica"))
}

func (e *exam) judgeGateway(g agentapi.EgressGateway, r *report) {
	name := "gateway " + strings.TrimPrefix(g.Namespace+"/"+g.Name, "/")
	for _, replica := range g.Replicas {
		switch {
		case replica.Node == e.Node && replica.State == agentapi.ReplicaFaulty:
			r.fail(name, "this node's replica cannot forward: "+replica.Message,
				"check this node's interface on the external network; 'weft egress' shows who serves meanwhile")
		case replica.Message != "" && replica.State != agentapi.ReplicaRestarting:
			r.warn(name, fmt.Sprintf("the replica on %s is %s: %s", replica.Node, replica.State, replica.Message),
				"run 'weft doctor' there, and check the external network between the two")
		}
	}
	for _, address := range g.Addresses {
		if address.Holder == "" {
			r.fail(name, fmt.Sprintf("no replica holds %v, so its traffic is dropped", address.External),
				"mend one of its replicas; 'weft egress' lists them")
		}
	}
}

func (e *exam) checkMTU(ctx context.Context, r *report) string {
	address, device, err := e.tunnelDevice()
	if err != nil || device == nil {
		return r.skip(cmp.Or(err, errors.New("the tunnels' device")).Error())
	}
	fits := device.MTU - vswitch.GeneveOverhead(address)
	links, _ := e.links()
	pods, _ := within(ctx, e, e.agent.Pods) // Without an agent, the probes are skipped below.
	for _, pod := range pods {
		if link := links[pod.Interface]; link != nil && link.Attrs().MTU > fits {
			r.fail("pod "+pod.Namespace+"/"+pod.Name,
				fmt.Sprintf("its MTU is %d, and a tunnel over %s carries %d", link.Attrs().MTU, device.Name, fits),
				fmt.Sprintf("raise the MTU of %s, or lower spec.mtu of Subnet %s and re-create the pod", device.Name, pod.Subnet))
		}
	}
	peers, err := e.probes()
	if err != nil {
		return r.skip(err.Error())
	}
	passed := 0
	for _, p := range peers {
		const remedy = "raise the MTU of the devices on the way, or lower the chart's network.mtu and re-create the pods"
		switch {
		case p.underlay.losesFullSize():
			r.fail(p.Node,
				fmt.Sprintf("small packets reach %s, but not the %d bytes that a tunnel needs", p.underlay.to, p.underlay.size),
				remedy)
		case p.overlay.losesFullSize():
			r.fail(p.Node, fmt.Sprintf("small packets pass the tunnel, but not a pod's %d bytes", p.overlay.size), remedy)
		case p.probed && p.overlay.to.IsValid() && p.overlay.full == nil:
			passed++
		}
	}
	if passed == 0 && len(peers) > 0 && len(r.findings) == 0 {
		return r.skip("a tunnel that works")
	}
	return fmt.Sprintf("%s has %d, and packets of the pods' full size reach %s", device.Name, device.MTU, count(passed, "node"))
}
