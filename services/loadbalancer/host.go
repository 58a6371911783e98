package loadbalancer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/jsonfile"
	"github.com/weftnet/weft/internal/linux/veth"
)

const loopbackIndex = 1

// interfaces is the node's interfaces and addresses at one moment.
type interfaces struct {
	links     map[int]netlink.Link
	addresses []netlink.Addr
}

func listInterfaces(handle *netlink.Handle) (interfaces, error) {
	links, linkErr := veth.Dump(handle.LinkList)
	addresses, addrErr := veth.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err := errors.Join(linkErr, addrErr); err != nil {
		return interfaces{}, fmt.Errorf("list the node's addresses: %w", err)
	}
	s := interfaces{links: map[int]netlink.Link{}, addresses: addresses}
	for _, link := range links {
		s.links[link.Attrs().Index] = link
	}
	return s, nil
}

// linkFor returns the Ethernet interface whose network holds addr, or else the loopback.
func (s interfaces) linkFor(addr netip.Addr) netlink.Link {
	for _, own := range s.addresses {
		prefix, link := ipnet.Prefix(own.IPNet), s.links[own.LinkIndex]
		if link != nil && link.Attrs().EncapType == "ether" && !prefix.IsSingleIP() && prefix.Contains(addr) {
			return link
		}
	}
	return s.links[loopbackIndex]
}

func (s interfaces) has(link netlink.Link, addr netip.Addr) bool {
	return slices.ContainsFunc(s.addresses, func(a netlink.Addr) bool {
		return a.LinkIndex == link.Attrs().Index && ipnet.Prefix(a.IPNet) == ipnet.Host(addr)
	})
}

func (s interfaces) isOwnMAC(mac net.HardwareAddr) bool {
	for _, link := range s.links {
		if bytes.Equal(link.Attrs().HardwareAddr, mac) {
			return true
		}
	}
	return false
}

// serviceAddress is deprecated from the start, so that the node never picks it as a source.
func serviceAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{
		IPNet: ipnet.From(ipnet.Host(addr)), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE, PreferedLft: 0, ValidLft: math.MaxUint32,
	}
}

// stateFile lists the addresses that the agent may have put on the node, and so may remove.
type stateFile struct {
	Format    int          `json:"format"`
	Addresses []netip.Addr `json:"addresses"`
}

const stateFormat = 1

// Recorded returns the addresses in the state file at path.
func Recorded(path string) ([]netip.Addr, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var state stateFile
	if err == nil {
		err = json.Unmarshal(data, &state)
	}
	if err == nil && state.Format != stateFormat {
		err = fmt.Errorf("it has format %d, and this release reads %d", state.Format, stateFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; remove it, and then any LoadBalancer address that the node should not have", path, err)
	}
	return state.Addresses, nil
}

// writeStateFile needs no fsync: the addresses do not outlive a reboot either.
func writeStateFile(path string, addresses []netip.Addr) error {
	if err := jsonfile.Write(path, stateFile{stateFormat, addresses}); err != nil {
		return fmt.Errorf("record the LoadBalancer addresses: %w", err)
	}
	return nil
}
