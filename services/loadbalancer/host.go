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
	"github.com/weftnet/weft/internal/linux/veth"
)

const loopbackIndex = 1

// survey is the node's interfaces and addresses at one moment.
type survey struct {
	links     map[int]netlink.Link
	addresses []netlink.Addr
}

func takeSurvey(handle *netlink.Handle) (survey, error) {
	links, linkErr := veth.Dump(handle.LinkList)
	addresses, addrErr := veth.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err := errors.Join(linkErr, addrErr); err != nil {
		return survey{}, fmt.Errorf("list the node's addresses: %w", err)
	}
	s := survey{links: map[int]netlink.Link{}, addresses: addresses}
	for _, link := range links {
		s.links[link.Attrs().Index] = link
	}
	return s, nil
}

// linkFor returns the Ethernet interface whose network holds addr, or else the loopback.
func (s survey) linkFor(addr netip.Addr) netlink.Link {
	for _, own := range s.addresses {
		prefix, link := ipnet.Prefix(own.IPNet), s.links[own.LinkIndex]
		if link != nil && link.Attrs().EncapType == "ether" && !prefix.IsSingleIP() && prefix.Contains(addr) {
			return link
		}
	}
	return s.links[loopbackIndex]
}

func (s survey) has(link netlink.Link, addr netip.Addr) bool {
	return slices.ContainsFunc(s.addresses, func(a netlink.Addr) bool {
		return a.LinkIndex == link.Attrs().Index && ipnet.Prefix(a.IPNet) == ipnet.Host(addr)
	})
}

func (s survey) isOwnMAC(mac net.HardwareAddr) bool {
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

// ledger is a file of the addresses that the agent may have put on the node, and so may remove.
type ledger struct {
	Format    int          `json:"format"`
	Addresses []netip.Addr `json:"addresses"`
}

const ledgerFormat = 1

// Recorded returns the addresses in the ledger at path.
func Recorded(path string) ([]netip.Addr, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var l ledger
	if err == nil {
		err = json.Unmarshal(data, &l)
	}
	if err == nil && l.Format != ledgerFormat {
		err = fmt.Errorf("it has format %d, and this release reads %d", l.Format, ledgerFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; remove it, and then any LoadBalancer address that the node should not have", path, err)
	}
	return l.Addresses, nil
}

// writeLedger needs no fsync: the addresses do not outlive a reboot either.
func writeLedger(path string, addresses []netip.Addr) error {
	data, err := json.Marshal(ledger{ledgerFormat, addresses})
	if err == nil {
		err = os.WriteFile(path+".tmp", data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the LoadBalancer addresses: %w", err)
	}
	return os.Rename(path+".tmp", path)
}
