package doctor

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/ovn/vswitch"
)

const installModules = "install the package with the rest of this kernel's modules, such as linux-modules-extra or kernel-modules-extra"

// moduleIndex has the modules that a kernel has built in or can load.
type moduleIndex map[string]bool

// readModules loads nothing. It returns nil for a kernel that has no folder of modules.
func readModules(dir string) (index moduleIndex) {
	for _, file := range []string{"modules.dep", "modules.builtin"} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err == nil && index == nil {
			index = moduleIndex{}
		}
		for line := range strings.Lines(string(text)) {
			path, _, _ := strings.Cut(line, ".ko")
			index[strings.ReplaceAll(filepath.Base(path), "-", "_")] = true
		}
	}
	return index
}

func checkModules(_ context.Context, r *report) string {
	index := readModules("/lib/modules/" + kernelRelease())
	if index != nil {
		index.judge(bpf.Attachment(), r)
		return "openvswitch, geneve, nftables and the others are there"
	}
	// A kernel with no folder of modules has everything built in, so probing it loads nothing.
	if err := nft.Check(); err != nil {
		r.fail("nf_tables", err.Error(), "use a kernel with nftables")
	}
	if has, err := vswitch.HasKernelDatapath(); err != nil || !has {
		r.warn("openvswitch", userspaceIsSlow, "use a kernel with openvswitch and geneve")
	}
	return "this kernel lists none, and has openvswitch and nftables built in"
}

const userspaceIsSlow = "this module is missing, so Open vSwitch would forward in userspace, which is far slower"

func (index moduleIndex) judge(attachment string, r *report) {
	needed := []string{"veth", "nf_tables", "nf_conntrack", "nft_ct", "nft_chain_nat", "nft_nat", "nft_masq"}
	if attachment == "clsact" {
		needed = append(needed, "sch_ingress", "cls_bpf")
	}
	if index["openvswitch"] {
		needed = append(needed, "geneve")
	} else {
		needed = append(needed, "tun")
		r.warn("openvswitch", userspaceIsSlow, installModules)
	}
	for _, module := range slices.DeleteFunc(needed, func(module string) bool { return index[module] }) {
		r.fail(module, "this module is missing, and pods' traffic needs it", installModules)
	}
	if !index["nft_socket"] {
		r.warn("nft_socket", "this module is missing, and Gateways' addresses need it", installModules)
	}
	for _, module := range []string{"sch_htb", "sch_tbf"} {
		if !index[module] {
			r.warn(module, "this module is missing, and caps on bandwidth need it", installModules)
		}
	}
	for _, module := range []string{"macvlan", "8021q"} {
		if !index[module] {
			r.warn(module, "this module is missing, and egress gateways may need it", installModules)
		}
	}
}
