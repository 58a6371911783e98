package mesh

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
)

const (
	outerName, innerName = "weft-mesh", "pods"
	// Pods' own MTUs decide the segments' size.
	mtu = 65535
)

// aliases are the sources that the programs give pods.
var aliases = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100::/64")}

// connectProxy makes or repairs the proxy's namespace, in which every address but the aliases is local.
func (m *Mesh) connectProxy() error {
	if !namespaces.Exists(m.Namespace) {
		// The link may still lead to a namespace that has lost its name.
		if err := veth.Delete(m.NodeNS, outerName); err != nil {
			return err
		}
	}
	ns, err := namespaces.Ensure(m.Namespace)
	if err != nil {
		return err
	}
	defer ns.Close()
	end, err := veth.Ensure(veth.Pair{
		OuterNS: m.NodeNS, InnerNS: ns, Outer: outerName, Inner: innerName, MAC: net.HardwareAddr{0x06, 0xff, 0, 0, 0, 1}, MTU: mtu,
	})
	if err != nil {
		return err
	}
	defer end.Close()
	if err := configure(ns, end); err != nil {
		return fmt.Errorf("configure %s: %w", m.Namespace, err)
	}
	outer, err := netlink.LinkByName(outerName)
	if err != nil {
		return fmt.Errorf("find %s: %w", outerName, err)
	}
	return m.programs.SetProxy(outer.Attrs().Index, outer.Attrs().NetNsID)
}

func configure(ns netns.NsHandle, end veth.End) error {
	loopback, err := end.LinkByName("lo")
	if err != nil {
		return err
	}
	// A handshake that is answered with a SYN cookie has no socket, so the programs would not find its connection.
	err = errors.Join(
		namespaces.Sysctl(ns, map[string]string{"ipv4/tcp_syncookies": "0"}),
		end.LinkSetUp(loopback),
		end.LinkSetARPOff(end.Link))
	for _, prefix := range namespaces.Usable(aliases) {
		failure := errors.Join(
			end.RouteReplace(&netlink.Route{
				Table: unix.RT_TABLE_LOCAL, Dst: ipnet.From(prefix), LinkIndex: end.Link.Attrs().Index, Scope: netlink.SCOPE_LINK,
			}),
			end.RouteReplace(&netlink.Route{
				Table: unix.RT_TABLE_LOCAL, Dst: ipnet.From(ipnet.Default(prefix.Addr())), LinkIndex: loopback.Attrs().Index,
				Scope: netlink.SCOPE_HOST, Type: unix.RTN_LOCAL,
			}))
		// A namespace that has inherited disable_ipv6 from its node has no such Service either.
		if prefix.Addr().Is4() || !errors.Is(failure, unix.EACCES) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// connections returns the local addresses of the proxy's open connections.
func (m *Mesh) connections() (local []netip.AddrPort, err error) {
	ns, err := netns.GetFromPath(m.Namespace)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", m.Namespace, err)
	}
	defer ns.Close()
	err = namespaces.Do(ns, func() error {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			sockets, err := veth.Dump(func() ([]*netlink.Socket, error) { return netlink.SocketDiagTCP(family) })
			if err != nil {
				return fmt.Errorf("list the proxy's connections: %w", err)
			}
			for _, s := range sockets {
				if s.State != netlink.TCP_LISTEN && s.State != netlink.TCP_TIME_WAIT {
					local = append(local, netip.AddrPortFrom(ipnet.Addr(s.ID.Source), s.ID.SourcePort))
				}
			}
		}
		return nil
	})
	return local, err
}
