package bgp

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// uplink is how the node reaches a neighbour.
type uplink struct {
	// local is the session's own address, and other the link's address in the other family.
	local, other netip.Addr
	onLink       bool
}

// findUplink keeps the addresses of current for as long as the link has them,
// so that adding an address to it does not move a session.
func findUplink(neighbour netip.Addr, current uplink) (uplink, error) {
	routes, err := netlink.RouteGet(neighbour.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Src == nil {
		return uplink{}, errors.New("the node has no route or no address to reach it; " +
			"correct the neighbour's address, or the node's routes")
	}
	route := routes[0]
	all, err := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: route.LinkIndex}}, netlink.FAMILY_ALL)
	if err != nil {
		return uplink{}, fmt.Errorf("list the uplink's addresses: %w", err)
	}
	// Addresses with a network come before lone ones, which tend to be services'.
	slices.SortStableFunc(all, func(a, b netlink.Addr) int { return cmp.Compare(hostBits(b), hostBits(a)) })
	link := uplink{onLink: route.Gw == nil && route.Via == nil}
	link.local, _ = netipx.FromStdIP(route.Src)
	for _, entry := range all {
		switch address, _ := netipx.FromStdIP(entry.IP); {
		case address == current.local:
			link.local = address
		case address.Is4() == neighbour.Is4(), !address.IsGlobalUnicast(), entry.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DEPRECATED) != 0:
		case address == current.other, !link.other.IsValid():
			link.other = address
		}
	}
	return link, nil
}

func hostBits(address netlink.Addr) int {
	ones, bits := address.Mask.Size()
	return bits - ones
}

// addressLike returns the link's address in the family of like, if it has one.
func (u uplink) addressLike(like netip.Addr) netip.Addr {
	if like.Is4() == u.local.Is4() {
		return u.local
	}
	return u.other
}

func (u uplink) routerID() netip.Addr {
	if address := u.addressLike(netip.IPv4Unspecified()); address.IsValid() {
		return address
	}
	hash := fnv.New32a()
	hash.Write(u.local.AsSlice())
	id := [4]byte(hash.Sum(nil))
	id[0] = 10 // Some routers refuse an identifier that looks like a multicast address.
	return netip.AddrFrom4(id)
}

// cutConnection shuts down this process's TCP connection from local to remote.
// GoBGP has no way to end a session without a NOTIFICATION, on which a
// neighbour drops the routes that graceful restart should keep.
func cutConnection(local netip.Addr, remote netip.AddrPort) error {
	matches := func(fd int) bool {
		return addressOf(fd, unix.Getpeername) == remote && addressOf(fd, unix.Getsockname).Addr() == local
	}
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, notNumber := strconv.Atoi(entry.Name()); notNumber == nil && matches(fd) {
			// The number may be reused at any moment, so a copy is checked again.
			if held, closed := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); closed == nil {
				if matches(held) {
					err = errors.Join(err, unix.Shutdown(held, unix.SHUT_RDWR))
				}
				err = errors.Join(err, unix.Close(held))
			}
		}
	}
	return err
}

func addressOf(fd int, get func(int) (unix.Sockaddr, error)) netip.AddrPort {
	address, _ := get(fd) // Most descriptors are not connected sockets.
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(address.Addr), uint16(address.Port))
	default:
		return netip.AddrPort{}
	}
}
