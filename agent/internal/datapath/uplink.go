package datapath

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/ovn/vswitch"
)

// uplink is the device that carries the tunnels.
type uplink struct {
	link    netlink.Link
	address netip.Prefix
}

// podMTU leaves room for the tunnel's headers.
func (u uplink) podMTU() int {
	return u.link.Attrs().MTU - vswitch.GeneveOverhead(u.address.Addr())
}

// hookable returns why the fast path cannot carry tunnels over this uplink, or nil.
func (u uplink) hookable() error {
	if u.link.Attrs().EncapType != "ether" {
		return fmt.Errorf("flows between nodes are cached only over Ethernet, which %s is not", u.link.Attrs().Name)
	}
	return nil
}

// hookUplink puts the programs on the uplink, or takes them off one that they cannot serve.
func (d *Datapath) hookUplink(up uplink, tap int) error {
	cache := d.fast.cache
	if cache == nil {
		return nil
	}
	return namespaces.Do(d.host.ns, func() error {
		if err := up.hookable(); err != nil {
			return errors.Join(err, cache.SetUplink(bpf.Uplink{}))
		}
		return cache.SetUplink(bpf.Uplink{Device: up.link.Attrs().Index, Tap: tap, MTU: up.link.Attrs().MTU, Address: up.address.Addr()})
	})
}

func (h *host) findUplink(name string, nodeAddress netip.Addr) (uplink, error) {
	if name == "" {
		return h.uplinkHolding(nodeAddress)
	}
	link, err := h.LinkByName(name)
	if err != nil {
		return uplink{}, fmt.Errorf("tunnel interface %s: %w; set --tunnel-interface to a device of this node", name, err)
	}
	addresses, err := h.addresses(link)
	if err != nil {
		return uplink{}, err
	}
	best := uplink{link: link}
	for _, a := range addresses {
		prefix := ipnet.Prefix(a.IPNet)
		if prefix.Addr() == nodeAddress {
			return uplink{link, prefix}, nil
		}
		usable := prefix.Addr().IsGlobalUnicast() && a.Flags&unix.IFA_F_SECONDARY == 0
		if usable && (!best.address.IsValid() || prefix.Addr().Is4() && best.address.Addr().Is6()) {
			best.address = prefix
		}
	}
	if !best.address.IsValid() {
		return uplink{}, fmt.Errorf("tunnel interface %s has no address; give it one, or change --tunnel-interface", name)
	}
	return best, nil
}

func (h *host) uplinkHolding(address netip.Addr) (uplink, error) {
	if !address.IsValid() {
		return uplink{}, errors.New("the node has no address to find the tunnel interface by; set --tunnel-interface")
	}
	addresses, err := h.addresses(nil)
	if err != nil {
		return uplink{}, err
	}
	for _, a := range addresses {
		if prefix := ipnet.Prefix(a.IPNet); prefix.Addr() == address {
			link, err := h.LinkByIndex(a.LinkIndex)
			if err == nil && link.Attrs().Name != physicalBridge {
				return uplink{link, prefix}, nil
			}
		}
	}
	return uplink{}, fmt.Errorf("no device holds the node's address %s; set --tunnel-interface", address)
}
