package replica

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
)

// namespace is a replica's or a bfdPort's open network namespace.
type namespace struct {
	ns netns.NsHandle
	// host is a netlink connection to the node's namespace, and links one to this.
	host, links *netlink.Handle
	// forwards is false for a bfdPort.
	forwards bool
}

func openNamespace(path string, host netns.NsHandle, forwards bool) (*namespace, error) {
	ns, err := namespaces.Ensure(path)
	if err != nil {
		return nil, err
	}
	s := &namespace{ns: ns, forwards: forwards}
	s.host, err = openHandle(host, unix.NETLINK_ROUTE)
	if err == nil {
		s.links, err = openHandle(ns, unix.NETLINK_ROUTE)
	}
	if err == nil {
		err = s.setSysctls()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *namespace) setSysctls() error {
	forwarding := "0"
	if s.forwards {
		forwarding = "1"
	}
	return errors.Join(
		namespaces.Sysctl(s.ns, map[string]string{"ipv4/ip_forward": forwarding, "ipv6/conf/all/forwarding": forwarding}),
		namespaces.Sysctl(s.ns, sysctls))
}

func openHandle(ns netns.NsHandle, family int) (handle *netlink.Handle, err error) {
	err = namespaces.Do(ns, func() (err error) {
		handle, err = netlink.NewHandle(family)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	return handle, nil
}

func (s *namespace) close() {
	for _, handle := range []*netlink.Handle{s.host, s.links} {
		if handle != nil {
			handle.Close()
		}
	}
	s.ns.Close()
}

// Destroy removes the replica at path. Its addresses are gone on return,
// though the kernel frees the namespace later.
func Destroy(path string) error {
	if namespaces.Exists(path) {
		s, err := openNamespace(path, netns.None(), false)
		if err != nil {
			return err
		}
		defer s.close()
		if err := errors.Join(s.removeOutside(), deleteLink(s.links, insideLink)); err != nil {
			return err
		}
	}
	return namespaces.Remove(path)
}

// prefixOf reads netlink's form of a prefix, in which nil means the default route.
func prefixOf(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return ipnet.Prefix(network)
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}
