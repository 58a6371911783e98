package bpf

import (
	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/bpf/internal/pinned"
)

// FilteredDevices lists the devices that run any of Weft's programs as a tc filter, as on a kernel without TCX.
// Unlike a TCX link, such a filter stays when its pin has gone.
func FilteredDevices() ([]netlink.Link, error) { return pinned.FilteredDevices() }

// RemoveFilters takes those filters off a device, and its clsact qdisc if nobody else has a filter there.
func RemoveFilters(device netlink.Link) error {
	return pinned.RemoveFilters(uint32(device.Attrs().Index))
}
