package podport

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// clusterIPProtocol marks the routes in a pod that ClusterIPRoutes may remove.
const clusterIPProtocol netlink.RouteProtocol = 88

// ClusterIPRoutes serves the Subnets that overlap the Service range. A pod would look for a ClusterIP inside its
// Subnet on its link, so it gets a route to each through its gateway. Its packets to its neighbours go as before.
// It is safe for concurrent use.
type ClusterIPRoutes struct {
	Datapath Datapath
	Cluster  Cluster
	// ServiceCIDR returns the Service ranges as they are now.
	ServiceCIDR func() []netip.Prefix
	// ServedIn returns the ClusterIPs inside a prefix that a VPC's pods may call.
	ServedIn func(vpc string, prefix netip.Prefix) []netip.Addr

	syncing sync.Mutex

	mu sync.Mutex
	// overlapping has the networks of the pods that have needed routes.
	overlapping []netip.Prefix
}

// Concerns reports whether Sync should follow a change to the Service that has a ClusterIP.
func (c *ClusterIPRoutes) Concerns(clusterIP netip.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return ipnet.Covers(c.overlapping, clusterIP)
}

// Admit is a ReadinessCheck.
func (c *ClusterIPRoutes) Admit(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
	if len(c.overlapsOf(record)) == 0 {
		return nil
	}
	return c.sync(ctx, record.Name)
}

// Sync corrects the routes of all the node's pods.
func (c *ClusterIPRoutes) Sync(ctx context.Context) error { return c.sync(ctx, "") }

// sync is for the named port, or for all.
func (c *ClusterIPRoutes) sync(ctx context.Context, only string) error {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	ports, err := c.Datapath.Ports(ctx)
	errs := []error{err}
	type link struct {
		vpc    string
		prefix netip.Prefix
	}
	served := map[link][]netip.Addr{}
	for _, port := range ports {
		if only != "" && port.Name != only || port.VPC == network.DefaultVpc {
			continue
		}
		record, err := c.Cluster.Record(port.Name)
		if err != nil || record.Holder != network.HolderPod || string(record.PodUID) != port.Version {
			continue
		}
		overlaps := c.overlapsOf(record)
		var clusterIPs []netip.Addr
		for _, prefix := range overlaps {
			on := link{record.Vpc, prefix}
			if _, known := served[on]; !known {
				served[on] = c.ServedIn(on.vpc, on.prefix)
			}
			clusterIPs = append(clusterIPs, served[on]...)
		}
		// A sandbox may go at any moment.
		if len(overlaps) == 0 || !namespaces.Exists(port.Netns) {
			continue
		}
		if err := routeThroughGateways(port.Netns, clusterIPs, record.Gateways, overlaps); err != nil {
			errs = append(errs, fmt.Errorf("route the ClusterIPs inside the Subnet of pod %s/%s: %w", record.Namespace, record.Pod, err))
		}
	}
	return errors.Join(errs...)
}

// overlapsOf returns those of a pod's networks that overlap the Service ranges, and notes them for Concerns.
func (c *ClusterIPRoutes) overlapsOf(record *network.Record) []netip.Prefix {
	ranges := c.ServiceCIDR()
	overlaps := slices.DeleteFunc(record.Networks(), func(own netip.Prefix) bool { return !slices.ContainsFunc(ranges, own.Overlaps) })
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, prefix := range overlaps {
		if !slices.Contains(c.overlapping, prefix) {
			c.overlapping = append(c.overlapping, prefix)
		}
	}
	return overlaps
}

func routeThroughGateways(sandbox string, addrs, gateways []netip.Addr, networks []netip.Prefix) error {
	ns, err := netns.GetFromPath(sandbox)
	if err != nil {
		return err
	}
	defer ns.Close()
	handle, err := veth.Dial(ns)
	if err != nil {
		return err
	}
	defer handle.Close()
	have, err := veth.Dump(func() ([]netlink.Route, error) {
		return handle.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: clusterIPProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	errs := []error{err}
	missing := map[netip.Addr]bool{}
	for _, addr := range addrs {
		missing[addr] = !slices.Contains(gateways, addr)
	}
	for _, route := range have {
		addr := ipnet.Prefix(route.Dst).Addr()
		if !missing[addr] {
			errs = append(errs, handle.RouteDel(&route), setBroadcast(handle, route, networks, true))
		} else {
			errs = append(errs, setBroadcast(handle, route, networks, false))
		}
		delete(missing, addr)
	}
	for addr, wanted := range missing {
		if gateway := ipnet.FirstOfFamily(gateways, addr); wanted && gateway.IsValid() {
			route := netlink.Route{Protocol: clusterIPProtocol, Dst: ipnet.From(ipnet.Host(addr)), Gw: gateway.AsSlice()}
			errs = append(errs, handle.RouteReplace(&route), setBroadcast(handle, route, networks, false))
		}
	}
	return errors.Join(errs...)
}

// setBroadcast takes away or puts back the kernel's own route, which outranks a ClusterIP's, if that is a network's broadcast address.
func setBroadcast(handle *netlink.Handle, to netlink.Route, networks []netip.Prefix, present bool) error {
	addr := ipnet.Prefix(to.Dst).Addr()
	if !slices.ContainsFunc(networks, func(p netip.Prefix) bool { return addr.Is4() && netipx.PrefixLastIP(p) == addr }) {
		return nil
	}
	route := netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_BROADCAST, Scope: netlink.SCOPE_LINK, Dst: to.Dst}
	if present {
		route.LinkIndex, route.Protocol = to.LinkIndex, unix.RTPROT_KERNEL
		return handle.RouteReplace(&route)
	}
	if err := handle.RouteDel(&route); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}
