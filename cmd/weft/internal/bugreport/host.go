package bugreport

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

// HostSources read the kernel and Open vSwitch, and need no agent.
func HostSources() []Source {
	return []Source{
		{"kernel.txt", func(context.Context) ([]byte, error) { return os.ReadFile("/proc/version") }},
		{"network.txt", describeNetwork},
		program("ovs/show.txt", "ovs-vsctl", "show"),
		program("ovs/interfaces.txt", "ovs-vsctl",
			"--columns=name,type,ofport,mtu,link_state,error,external_ids,statistics", "list", "Interface"),
		program("ovs/settings.txt", "ovs-vsctl", "--columns=external_ids,other_config", "list", "Open_vSwitch"),
		program("ovs/flows.txt", "ovs-ofctl", "-O", "OpenFlow15", "dump-flows", "br-int"),
		program("ovs/groups.txt", "ovs-ofctl", "-O", "OpenFlow15", "dump-groups", "br-int"),
	}
}

func program(file string, command ...string) Source {
	return Source{file, func(ctx context.Context) ([]byte, error) {
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Stderr = &stderr
		cmd.WaitDelay = time.Second
		out, err := cmd.Output()
		if err != nil {
			err = fmt.Errorf("%s: %w: %s", command[0], err, strings.TrimSpace(stderr.String()))
		}
		return out, err
	}}
}

// describeNetwork asks the kernel itself, because Weft's image has no ip command.
func describeNetwork(context.Context) ([]byte, error) {
	var text []byte
	links, linksErr := netlink.LinkList()
	addresses, addressesErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, link := range links {
		a := link.Attrs()
		text = fmt.Appendf(text,
			"link %d %s type %s mtu %d state %s mac %s flags %s\n",
			a.Index, a.Name, link.Type(), a.MTU, a.OperState, a.HardwareAddr, a.Flags)
		for _, address := range addresses {
			if address.LinkIndex == a.Index {
				text = fmt.Appendf(text, "  address %s\n", address.IPNet)
			}
		}
	}
	routes, routesErr := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	for _, route := range routes {
		text = fmt.Appendf(text, "route %s\n", route)
	}
	rules, rulesErr := netlink.RuleList(netlink.FAMILY_ALL)
	for _, rule := range rules {
		text = fmt.Appendf(text, "%s\n", rule)
	}
	return text, errors.Join(linksErr, addressesErr, routesErr, rulesErr)
}
