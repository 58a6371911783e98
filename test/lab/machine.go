package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	neededMemory = 3 << 30
	neededDisk   = 5 << 30
)

// CheckMachine reports everything that would keep the lab from running here.
func CheckMachine() error {
	if err := needRoot(); err != nil {
		return err
	}
	return errors.Join(checkKernel(), checkMemory(), checkDisk())
}

func checkKernel() error {
	var errs []error
	if err := checkNetworking(); err != nil {
		errs = append(errs, fmt.Errorf("the kernel must offer network namespaces, veth, bridge and nftables: %w", err))
	}
	if fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC); err != nil {
		errs = append(errs, fmt.Errorf("the kernel must offer overlayfs; try 'modprobe overlay': %w", err))
	} else {
		unix.Close(fd)
	}
	if !exists("/dev/net/tun") {
		errs = append(errs, errors.New("there is no /dev/net/tun; try 'modprobe tun'"))
	}
	if !exists("/sys/fs/bpf") {
		errs = append(errs, errors.New("the kernel must offer eBPF, and /sys/fs/bpf does not exist"))
	}
	if unix.Access(cgroupMount, unix.W_OK) != nil && unix.Access(cgroupMount+"/memory", unix.W_OK) != nil {
		errs = append(errs, errors.New(cgroupMount+" is not writable; use a virtual machine rather than a container"))
	}
	return errors.Join(errs...)
}

// checkNetworking tries what the lab needs in a namespace that ends with its thread.
func checkNetworking() error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			done <- err
			return
		}
		_, nftErr := new(nftables.Conn).ListTables()
		done <- errors.Join(
			nftErr,
			netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b"}),
			netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "c"}}),
		)
	}()
	return <-done
}

func checkMemory() error {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return err
	}
	var kibibytes int64
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return fmt.Errorf("read MemAvailable in /proc/meminfo: %w", err)
	}
	return checkRoom("memory", kibibytes<<10, neededMemory)
}

func checkDisk() error {
	var stat unix.Statfs_t
	if err := unix.Statfs("/var/lib", &stat); err != nil {
		return err
	}
	return checkRoom("disk under /var/lib", int64(stat.Bavail)*stat.Bsize, neededDisk)
}

func checkRoom(what string, have, need int64) error {
	if have < need {
		return fmt.Errorf("the lab needs %d GiB of free %s, and there is %.1f", need>>30, what, float64(have)/(1<<30))
	}
	return nil
}
