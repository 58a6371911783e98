package datapath

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"runtime"
	"slices"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
)

// host is the node's network namespace.
type host struct {
	*netlink.Handle
	ns netns.NsHandle
}

func openHost(path string) (*host, error) {
	h := &host{ns: netns.None()}
	var err error
	if path != "" {
		h.ns, err = netns.GetFromPath(path)
		if err != nil {
			return nil, fmt.Errorf("open network namespace %s: %w", path, err)
		}
	}
	h.Handle, err = netlink.NewHandleAt(h.ns, unix.NETLINK_ROUTE)
	if err != nil {
		h.ns.Close()
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	return h, nil
}

func (h *host) close() {
	h.Close()
	h.ns.Close()
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

func (h *host) addresses(link netlink.Link) ([]netlink.Addr, error) {
	all, err := veth.Dump(func() ([]netlink.Addr, error) { return h.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	return all, nil
}

// isolate keeps the node's own stack off a device that carries a tenant's frames,
// and brings the device up. The userspace datapath only copies frames, so the
// node would otherwise answer and route them too.
func (h *host) isolate(link netlink.Link) error {
	name := link.Attrs().Name
	if err := veth.Isolate(h.ns, name); err != nil {
		return err
	}
	if err := h.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring %s up: %w", name, err)
	}
	return nil
}

// restoreIsolation repairs the sysctls of a port's devices. One that has just gone has none.
func (d *Datapath) restoreIsolation(port Port) {
	name, _ := d.rowNames(port)
	for _, device := range slices.Compact([]string{port.Interface, name}) {
		if err := veth.Isolate(d.host.ns, device); err != nil && !errors.Is(err, fs.ErrNotExist) {
			d.log.Warn("cannot repair a port", "port", port.Name, "error", err)
		}
	}
}

// disableOffload runs an ethtool command such as ETHTOOL_STXCSUM with the value "off".
func disableOffload(ns netns.NsHandle, ifindex int, command uint32) error {
	return namespaces.Do(ns, func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open a socket for ethtool: %w", err)
		}
		defer unix.Close(fd)
		named, err := unix.NewIfreq("")
		if err != nil {
			return err
		}
		named.SetUint32(uint32(ifindex))
		if err := unix.IoctlIfreq(fd, unix.SIOCGIFNAME, named); err != nil {
			return fmt.Errorf("find device %d: %w", ifindex, err)
		}
		request := struct {
			name  [unix.IFNAMSIZ]byte
			value *[2]uint32
			_     [16]byte
		}{value: &[2]uint32{command, 0}}
		copy(request.name[:], named.Name())
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
		runtime.KeepAlive(request.value)
		if errno != 0 {
			return fmt.Errorf("turn off an offload on %s: %w", named.Name(), errno)
		}
		return nil
	})
}
