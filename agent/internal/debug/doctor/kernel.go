package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/nft"
)

func (e *exam) checkKernel(ctx context.Context, r *report) string {
	release := "Linux " + kernelRelease()
	e.judgeBPFMount(r)
	if err := namespaces.Do(e.Netns, nft.Check); err != nil {
		r.fail("nftables", err.Error(), "load the module nf_tables")
	}
	if fast, _ := within(ctx, e, e.agent.FastPath); fast.State == agentapi.FastPathUnavailable {
		r.warn("eBPF", release+" refuses Weft's programs, so Open vSwitch forwards every packet",
			"use "+bpf.KernelNeeded+"; 'weft fastpath status' has the reason")
	}
	status, _ := within(ctx, e, e.agent.Status) // The agent's own check has the error.
	if status.Datapath == "userspace" {
		r.warn("openvswitch", "Open vSwitch forwards in userspace, which is far slower",
			"install the modules openvswitch and geneve, and leave the chart's datapath at auto")
	}
	for _, join := range status.JoinAddresses {
		key := "ipv6/conf/all/forwarding"
		if join.Addr().Is4() {
			key = "ipv4/ip_forward"
		}
		if value, err := e.sysctl(key); err == nil && value == 0 {
			r.fail("net."+strings.ReplaceAll(key, "/", "."), "forwarding is off, so pods cannot leave through this node",
				"set it to 1, and find what switches it off in /etc/sysctl.d")
		}
	}
	return fmt.Sprintf("%s has the Open vSwitch datapath, eBPF, nftables and forwarding", release)
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad pointer.
	return unix.ByteSliceToString(name.Release[:])
}

func (e *exam) judgeBPFMount(r *report) {
	var stat unix.Statfs_t
	if mount := filepath.Dir(e.PinDir); unix.Statfs(mount, &stat) != nil || uint32(stat.Type) != unix.BPF_FS_MAGIC {
		r.fail(mount, "it is not a BPF file system",
			"run 'mount -t bpf bpf "+mount+"' on the node now and at each boot, and restart any agent there")
	}
}

// sysctl reads a number below /proc/sys/net.
func (e *exam) sysctl(key string) (value int, err error) {
	err = namespaces.Do(e.Netns, func() error {
		text, err := os.ReadFile("/proc/sys/net/" + key)
		if err == nil {
			value, err = strconv.Atoi(strings.TrimSpace(string(text)))
		}
		return err
	})
	return value, err
}
