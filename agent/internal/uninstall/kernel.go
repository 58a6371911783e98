package uninstall

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/services/loadbalancer"
)

// The names that any release has used. Routes and the pairs' other ends go with the links.
var (
	// The letters stand for pods, VPC ports, kubelet's probes, egress replicas and capped pods' queues.
	vethName      = regexp.MustCompile(`^(w[pvkeq][0-9a-f]{12}|ovn0-sw|weft-svc|weft-mesh|weft-dns)$`)
	vlanName      = regexp.MustCompile(`^wv[0-9a-f]+\.[0-9]+$`)
	namespaceName = regexp.MustCompile(`^weft-(mesh|dns|vpc-.+|egress-[0-9a-f]{12})$`)
	tableNames    = []string{
		"weft-balancer", "weft-gateway", "weft-guard", "weft-ports", "weft-probes", "weft-relay",
		"weft-services", "weft-services-forward", "weft-services-input",
	}
)

func findLinks(context.Context) (found []Leftover, err error) {
	links, err := veth.Dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list the node's links: %w", err)
	}
	for _, link := range links {
		name := link.Attrs().Name
		ownVeth := link.Type() == "veth" && vethName.MatchString(name)
		ownVLAN := link.Type() == "vlan" && vlanName.MatchString(name)
		if ownVeth || ownVLAN && !nodeUses(link) {
			found = append(found, Leftover{"link", name, func(context.Context) error { return veth.Delete(netns.None(), name) }})
		}
	}
	return found, nil
}

func findFilters(context.Context) (found []Leftover, err error) {
	links, err := bpf.FilteredDevices()
	for _, link := range links {
		found = append(found, Leftover{"tc filters", link.Attrs().Name, func(context.Context) error { return bpf.RemoveFilters(link) }})
	}
	return found, err
}

// nodeUses reports whether someone has given a link an address or a master.
func nodeUses(link netlink.Link) bool {
	addresses, err := veth.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	hasAddress := slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.IsGlobalUnicast() })
	return err != nil || hasAddress || link.Attrs().MasterIndex != 0
}

func (n Installation) findAddresses(context.Context) (found []Leftover, err error) {
	recorded, err := loadbalancer.Recorded(n.Root + n.AddressFile)
	addresses, failure := veth.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	for _, address := range addresses {
		if prefix := ipnet.Prefix(address.IPNet); prefix.IsSingleIP() && slices.Contains(recorded, prefix.Addr()) {
			found = append(found, Leftover{"address", prefix.Addr().String(), func(context.Context) error {
				link, err := netlink.LinkByIndex(address.LinkIndex)
				if err != nil {
					return err
				}
				return netlink.AddrDel(link, &netlink.Addr{IPNet: address.IPNet})
			}})
		}
	}
	return found, errors.Join(err, failure)
}

func findRules(context.Context) (found []Leftover, err error) {
	rules, err := vpcport.ProbeRules()
	for _, rule := range rules {
		family := map[int]string{netlink.FAMILY_V4: "IPv4", netlink.FAMILY_V6: "IPv6"}[rule.Family]
		name := fmt.Sprintf("%s table %d", family, rule.Table)
		found = append(found, Leftover{"routing rule", name, func(context.Context) error { return netlink.RuleDel(rule) }})
	}
	if vpcport.KubeletMarked() {
		found = append(found, Leftover{"cgroup program", "weft_kubelet", func(context.Context) error { return vpcport.UnmarkKubelet() }})
	}
	return found, err
}

func findNamespaces(context.Context) (found []Leftover, err error) {
	paths, err := filepath.Glob(filepath.Join(filepath.Dir(agentapi.VPCNamespacePrefix), "*"))
	for _, path := range paths {
		if namespaceName.MatchString(filepath.Base(path)) {
			found = append(found, Leftover{"namespace", path, func(context.Context) error { return removeNamespace(path) }})
		}
	}
	return found, err
}

// removeNamespace first takes away the interfaces on the external network, which would go on answering while a process holds the namespace.
func removeNamespace(path string) error {
	if !namespaces.Exists(path) {
		return namespaces.Remove(path)
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	handle, err := veth.Dial(ns)
	if err != nil {
		return err
	}
	defer handle.Close()
	links, err := veth.Dump(handle.LinkList)
	for _, link := range links {
		if link.Type() == "macvlan" {
			err = errors.Join(err, handle.LinkDel(link))
		}
	}
	return errors.Join(err, namespaces.Remove(path))
}

func findTables(context.Context) (found []Leftover, err error) {
	conn := new(nftables.Conn)
	tables, err := conn.ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return nil, fmt.Errorf("list the nftables tables: %w", err)
	}
	for _, table := range tables {
		if slices.Contains(tableNames, table.Name) {
			found = append(found, Leftover{"nftables table", table.Name, func(context.Context) error {
				conn.DelTable(table)
				return conn.Flush()
			}})
		}
	}
	return found, nil
}
