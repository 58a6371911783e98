package pinned

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/veth"
)

// Clsact attaches by tc filters on a clsact qdisc, which it shares with others'
// filters. A filter is known by its handle. The pin is the program, and only a record.
//
// ovs-vswitchd deletes the ingress qdisc of its ports whenever it configures them.
// Its request names the kind "ingress", so the kernel does not apply it to a clsact.
type Clsact struct{}

func (Clsact) String() string { return "clsact" }

// handleBase spells "wef". The last byte is the owner and the direction.
const handleBase = 0x77656600

// changingFilters keeps a device's filters as they were listed until the change that follows from the list is made.
var changingFilters sync.Mutex

func (h Hook) handle() uint32 {
	handle := handleBase | uint32(h.Owner)<<1
	if h.Egress {
		handle |= 1
	}
	return handle
}

func (h Hook) parent() uint32 {
	if h.Egress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

func (h Hook) owns(f netlink.Filter) bool {
	return f.Type() == "bpf" && f.Attrs().Handle == h.handle()
}

func device(ifindex uint32) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: int(ifindex)}}
}

// filters lists everyone's filters on the hook's direction. A device that has gone has none.
func (h Hook) filters() ([]netlink.Filter, error) {
	filters, err := veth.Dump(func() ([]netlink.Filter, error) { return netlink.FilterList(device(h.Ifindex), h.parent()) })
	if err != nil {
		return nil, fmt.Errorf("list the tc filters of device %d: %w", h.Ifindex, err)
	}
	return filters, nil
}

func (Clsact) attach(path string, h Hook, program *ebpf.Program) error {
	changingFilters.Lock()
	defer changingFilters.Unlock()
	if err := ensureQdisc(h.Ifindex); err != nil {
		return err
	}
	filters, err := h.filters()
	if err != nil {
		return err
	}
	record, err := program.Clone() // A program can have only one pin, and this one serves many hooks.
	if err != nil {
		return err
	}
	defer record.Close()
	if err := errors.Join(os.RemoveAll(path), record.Pin(path)); err != nil {
		return err
	}
	err = netlink.FilterReplace(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: int(h.Ifindex), Parent: h.parent(), Handle: h.handle(), Priority: h.priority(filters), Protocol: unix.ETH_P_ALL,
		},
		Fd: program.FD(), Name: "weft-" + h.String(), DirectAction: true,
	})
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("add a tc filter: %w; install the kernel module cls_bpf", err)
	} else if err != nil {
		return fmt.Errorf("add a tc filter: %w", err)
	}
	return nil
}

// priority returns the one that the hook's filter has, or else the earliest that it can have, since
// another's filter ahead of it could end a packet's pass. Only BPF filters for all protocols can
// share a priority with it, and of those the kernel runs the newest first.
func (h Hook) priority(filters []netlink.Filter) uint16 {
	mesh := Hook{Owner: Mesh, Egress: h.Egress}
	priority, taken := uint16(1), map[uint16]bool{}
	for _, f := range filters {
		attrs := f.Attrs()
		switch {
		case attrs.Chain != nil && *attrs.Chain != 0:
		case h.owns(f):
			return attrs.Priority
		case mesh.owns(f):
			priority = attrs.Priority + 1
		case f.Type() != "bpf" || attrs.Protocol != unix.ETH_P_ALL:
			taken[attrs.Priority] = true
		}
	}
	for taken[priority] {
		priority++
	}
	return priority
}

func (Clsact) runs(path string, h Hook, program ebpf.ProgramID) bool {
	if _, err := os.Stat(path); err != nil {
		return false
	}
	filters, _ := h.filters() // attach reports the failure.
	return slices.ContainsFunc(filters, func(f netlink.Filter) bool {
		filter, ok := f.(*netlink.BpfFilter)
		return ok && h.owns(f) && filter.Id == int(program)
	})
}

func qdisc(ifindex uint32, kind string) netlink.Qdisc {
	return &netlink.GenericQdisc{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: int(ifindex), Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT},
		QdiscType:  kind,
	}
}

// ensureQdisc leaves a clsact that is there as it is. An ingress qdisc holds the same place, and has no egress side.
func ensureQdisc(ifindex uint32) error {
	err := netlink.QdiscReplace(qdisc(ifindex, "clsact"))
	if errors.Is(err, unix.EINVAL) {
		filters, listErr := Hook{Ifindex: ifindex}.filters()
		if listErr != nil {
			return listErr
		}
		if len(filters) > 0 {
			return errors.New("it has an ingress qdisc with filters, where a kernel without TCX needs a clsact qdisc; " +
				"put those filters on the ingress side of a clsact qdisc, or use Linux 6.6 or later")
		}
		err = errors.Join(netlink.QdiscDel(qdisc(ifindex, "ingress")), netlink.QdiscReplace(qdisc(ifindex, "clsact")))
	}
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("add a clsact qdisc: %w; install the kernel module sch_ingress", err)
	} else if err != nil {
		return fmt.Errorf("add a clsact qdisc: %w", err)
	}
	return nil
}

func removeFilter(h Hook) error { return removeFilters(h.Ifindex, h.owns) }

func isOurs(f netlink.Filter) bool { return f.Type() == "bpf" && f.Attrs().Handle&^0xff == handleBase }

func filtersOf(ifindex uint32) ([]netlink.Filter, error) {
	ingress, ingressErr := Hook{Ifindex: ifindex}.filters()
	egress, egressErr := Hook{Ifindex: ifindex, Egress: true}.filters()
	return append(ingress, egress...), errors.Join(ingressErr, egressErr)
}

// FilteredDevices lists the devices on which any owner has a filter, with or without a pin.
func FilteredDevices() ([]netlink.Link, error) {
	devices, err := veth.Dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list the devices: %w", err)
	}
	devices = slices.DeleteFunc(devices, func(device netlink.Link) bool {
		filters, failure := filtersOf(uint32(device.Attrs().Index))
		err = errors.Join(err, failure)
		return !slices.ContainsFunc(filters, isOurs)
	})
	return devices, err
}

// RemoveFilters takes every owner's filters off the device.
func RemoveFilters(ifindex uint32) error { return removeFilters(ifindex, isOurs) }

// removeFilters takes the qdisc away too, if the last filter was among the unwanted.
func removeFilters(ifindex uint32, unwanted func(netlink.Filter) bool) error {
	changingFilters.Lock()
	defer changingFilters.Unlock()
	filters, err := filtersOf(ifindex)
	if err != nil {
		return err
	}
	removed := 0
	for _, f := range filters {
		if err == nil && unwanted(f) {
			err = netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: *f.Attrs(), FilterType: f.Type()})
			removed++
		}
	}
	if err == nil && removed > 0 && removed == len(filters) {
		err = netlink.QdiscDel(qdisc(ifindex, "clsact"))
	}
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the tc filters of device %d: %w", ifindex, err)
	}
	return nil
}
