package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// elsewhere stands for hosts that only a default route leads to. These are looked up, and never sent to.
var elsewhere = []netip.Addr{netip.MustParseAddr("203.0.113.254"), netip.MustParseAddr("2001:db8:ffff:ffff::1")}

// peersToTry is more than one, so that a single broken peer does not fail this node's check.
const peersToTry = 3

// checkForwarding follows a pod of the default VPC out of the node.
func (e *exam) checkForwarding(ctx context.Context, r *report) string {
	e.judgeFirewall(ctx, true, r)
	vpcs, err := within(ctx, e, e.agent.Vpcs)
	at := slices.IndexFunc(vpcs, func(v agentapi.Vpc) bool { return v.Name == network.DefaultVpc })
	if err != nil || at < 0 {
		return r.skip(startedAgent)
	}
	summary := "the default Subnet is not masqueraded, so nothing was sent"
	for _, subnet := range vpcs[at].Subnets {
		if subnet.NATOutgoing {
			e.judgeMasquerade(subnet, r)
		}
		if subnet.Name != network.DefaultSubnet {
			continue
		}
		// No pod has the router's address, and the router drops the replies.
		e.judgeDefaultRoutes(subnet.Gateways, network.JoinInterface, r)
		if subnet.NATOutgoing {
			summary = e.pingOutside(ctx, subnet.Gateways, r)
		} else if e.Reach.IsValid() {
			r.skip("natOutgoing on the default Subnet, for --reach")
		}
	}
	return summary
}

func (e *exam) judgeFirewall(ctx context.Context, agentRuns bool, r *report) {
	blocks, err := firewall.Blocks(ctx, e.Netns, agentRuns)
	if err != nil {
		r.warn("firewall", "it cannot be read: "+err.Error(), "see that it accepts what is forwarded from and to ovn0 and weft-svc")
	}
	for _, block := range blocks {
		r.fail(block.Chain, block.Problem, block.Remedy)
	}
}

func (e *exam) judgeMasquerade(subnet agentapi.Subnet, r *report) {
	for _, prefix := range subnet.CIDRs {
		// The agent's check 'node routes' names a Subnet that the node does not route.
		route, err := e.routeTo(prefix.Addr().Next(), &netlink.RouteGetOptions{})
		if err != nil || route != network.JoinInterface {
			continue
		}
		if !nodegateway.Masquerades(e.Netns, prefix) {
			r.fail("Subnet/"+subnet.Name, fmt.Sprintf("it has natOutgoing, and no rule masquerades %s", prefix),
				"stop whatever flushes nftables; the agent restores its rules, and its check 'node gateway' says why if it cannot")
		}
	}
}

// routeTo returns the device that the kernel would send by.
func (e *exam) routeTo(to netip.Addr, options *netlink.RouteGetOptions) (device string, err error) {
	handle, err := veth.Dial(e.Netns)
	if err != nil {
		return "", err
	}
	defer handle.Close()
	if options.Iif != "" {
		// The library would look the name up in the process's own namespace.
		in, err := handle.LinkByName(options.Iif)
		if err != nil {
			return "", err
		}
		options.Iif, options.IifIndex = "", in.Attrs().Index
	}
	routes, err := handle.RouteGetWithOptions(to.AsSlice(), options)
	if err != nil {
		return "", err
	}
	if len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST {
		return "", unix.ENETUNREACH
	}
	out, err := handle.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return "", err
	}
	return out.Attrs().Name, nil
}

// judgeDefaultRoutes asks the kernel for a route to the outside in each source's family. If in names a device, the
// lookup is for a packet from that source arriving on it. Otherwise it is for the node's own packet.
// One missing family is only a warning, since many dual-stack networks lead outside in just one.
func (e *exam) judgeDefaultRoutes(sources []netip.Addr, in string, r *report) {
	var lacking []string
	for _, source := range sources {
		options := &netlink.RouteGetOptions{}
		if in != "" {
			options.Iif, options.SrcAddr = in, source.AsSlice()
		}
		if _, err := e.routeTo(ipnet.FirstOfFamily(elsewhere, source), options); err != nil {
			lacking = append(lacking, familyName(source))
		}
	}
	record := r.warn
	if len(lacking) == len(sources) {
		record = r.fail
	}
	for _, family := range lacking {
		record("default route", "the kernel has no way to the outside for a pod's "+family+" packet",
			"give the node a default route; if it has one, see that forwarding is on and that no rule of 'ip rule' refuses pods")
	}
}

func familyName(address netip.Addr) string {
	if address.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

// pingOutside pings as a pod would. It sends only to the address that the user named, or else to other nodes.
func (e *exam) pingOutside(ctx context.Context, sources []netip.Addr, r *report) (summary string) {
	const remedy = "mend what the checks 'kernel' and 'ranges' name; otherwise look for a rule of the node's firewall " +
		"that drops or translates what is forwarded from or to ovn0"
	targets := []netip.Addr{e.Reach}
	if !e.Reach.IsValid() {
		peers, _ := e.probes() // The tunnels' check has the error.
		targets = nil
		for _, p := range peers {
			if p.probed && p.underlay.small == nil && len(targets) < peersToTry && ipnet.FirstOfFamily(sources, p.Tunnel).IsValid() {
				targets = append(targets, p.Tunnel)
			}
		}
	}
	if len(targets) == 0 {
		return "routes and rules let pods out; with no other node to try, name a host with --reach"
	}
	failures := make([]error, len(targets))
	var trying sync.WaitGroup
	for i, target := range targets {
		trying.Go(func() { failures[i] = e.pingAsPod(ctx, ipnet.FirstOfFamily(sources, target), target) })
	}
	trying.Wait()
	if at := slices.Index(failures, nil); at >= 0 {
		return fmt.Sprintf("an echo from the pods' range was forwarded to %s, and came back", targets[at])
	}
	switch {
	case !errors.Is(failures[0], errNoAnswer):
		r.fail(targets[0].String(), "it cannot be tried: "+failures[0].Error(),
			"see the check 'agent', and give --reach an address in a family that pods have")
	case e.Reach.IsValid() && e.ping(ctx, e.Reach, smallPacket) != nil:
		r.fail(e.Reach.String(), "it answers neither a pod nor the node",
			"check the network beyond the node, or name a host that answers pings")
	default:
		r.fail(strings.Trim(fmt.Sprint(targets), "[]"),
			"it answers the node, but not a pod's packet that the node forwards and masquerades", remedy)
	}
	return ""
}
