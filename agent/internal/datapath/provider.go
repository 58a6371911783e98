package datapath

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/ovn/vswitch"
)

// providerKey, in external_ids, marks the ports and the bridges that ProviderPort has made.
const providerKey = "weft-provider"

func isProviderPort(port vswitch.Port) bool { return port.ExternalIDs[providerKey] != "" }

func providerName(prefix, of string, vlan int) string {
	sum := sha256.Sum256(fmt.Append(nil, of, " ", vlan))
	return fmt.Sprintf("%s%x", prefix, sum[:6])
}

// ProviderPort returns a device on the bridge that is called iface or has it as a port, on a VLAN or, with 0,
// untagged. With no such bridge it returns "", unless claim is set. Then iface gets a bridge on the userspace
// datapath, which only copies its frames, so that the node keeps the interface's addresses and traffic.
func (d *Datapath) ProviderPort(ctx context.Context, iface string, vlan int, claim bool) (device string, err error) {
	bridge, err := d.bridgeOf(iface, vlan)
	if errors.Is(err, vswitch.ErrNotFound) {
		if !claim {
			return "", nil
		}
		bridge, err = d.claimInterface(ctx, iface)
	}
	if err != nil {
		return "", err
	}
	if bridge.Name == integrationBridge {
		return "", fmt.Errorf("%s belongs to OVN's bridge %s; name an interface on the external network", iface, integrationBridge)
	}
	device = providerName("wu", bridge.Name, vlan)
	port := vswitch.Port{
		Bridge: bridge.Name, Name: device, Type: "internal", Tag: vlan,
		ExternalIDs: map[string]string{providerKey: "true"},
	}
	if err := d.ovs.EnsurePort(ctx, port); err != nil {
		return "", err
	}
	if bridge.DatapathType == "netdev" {
		_, err = d.awaitTap(ctx, device)
		return device, err
	}
	link, err := d.awaitDevice(ctx, device)
	if err != nil {
		return "", err
	}
	return device, d.host.isolate(link)
}

// bridgeOf returns vswitch.ErrNotFound where the interface can be used as it is.
func (d *Datapath) bridgeOf(iface string, vlan int) (vswitch.Bridge, error) {
	port, err := d.ovs.Port(iface)
	if err != nil {
		return vswitch.Bridge{}, err
	}
	bridge, err := d.ovs.Bridge(port.Bridge)
	onlyCopied := OwnsBridge(bridge)
	// An administrator's internal port may be on a VLAN of its own.
	leadsOutItself := port.Type == "internal" && port.Name != bridge.Name && bridge.Name != integrationBridge
	if err == nil && vlan == 0 && (onlyCopied || leadsOutItself) {
		err = vswitch.ErrNotFound
	}
	return bridge, err
}

func (d *Datapath) claimInterface(ctx context.Context, iface string) (vswitch.Bridge, error) {
	bridge := vswitch.Bridge{
		Name: providerName("wb", iface, 0), DatapathType: "netdev", FailMode: "standalone",
		ExternalIDs: map[string]string{providerKey: "true"},
	}
	link, err := d.host.LinkByName(iface)
	if err != nil {
		return bridge, fmt.Errorf("find %s: %w", iface, err)
	}
	// Open vSwitch drops frames that were merged beyond the MTU.
	if err := disableOffload(d.host.ns, link.Attrs().Index, unix.ETHTOOL_SGRO); err != nil {
		return bridge, err
	}
	if err := d.ovs.EnsureBridge(ctx, bridge); err != nil {
		return bridge, err
	}
	return bridge, d.ovs.EnsurePort(ctx, vswitch.Port{Bridge: bridge.Name, Name: iface})
}

// PruneProviderPorts removes what ProviderPort has made, also in an earlier process, except for the devices in keep.
func (d *Datapath) PruneProviderPorts(ctx context.Context, keep []string) error {
	bridges, err := d.ovs.Bridges()
	for _, bridge := range bridges {
		if bridge.Name != integrationBridge {
			err = errors.Join(err, d.pruneBridge(ctx, bridge, keep))
		}
	}
	return err
}

func (d *Datapath) pruneBridge(ctx context.Context, bridge vswitch.Bridge, keep []string) error {
	ports, err := d.ovs.Ports(bridge.Name)
	if err != nil {
		return err
	}
	kept := func(port vswitch.Port) bool { return isProviderPort(port) && slices.Contains(keep, port.Name) }
	if bridge.ExternalIDs[providerKey] != "" && !slices.ContainsFunc(ports, kept) {
		return d.ovs.RemoveBridge(ctx, bridge.Name)
	}
	for _, port := range ports {
		if isProviderPort(port) && !kept(port) {
			err = errors.Join(err, d.ovs.RemovePort(ctx, port.Name))
		}
	}
	return err
}
