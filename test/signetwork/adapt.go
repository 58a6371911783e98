package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weftnet/weft/test/lab"
)

// change is a shell command on one host, and the one that takes it back.
type change struct {
	host     lab.Host
	do, undo string
}

// changes gives the lab what the specs take for granted in a cluster.
func changes() []change {
	pods, _, _ := strings.Cut(lab.PodCIDR, ",")
	const balancers, zone = "172.18.0.128/25", "topology.kubernetes.io/zone"
	all := []change{
		// The API server proxies to pods, and its host is not a node. It borrows node1's way to them.
		{lab.Control, fmt.Sprintf("ip route replace %s via %s", pods, lab.Node1.IPv4()), "ip route delete " + pods},
		{
			lab.Node1, fmt.Sprintf(`nft 'add table ip signetwork
				add chain ip signetwork postrouting { type nat hook postrouting priority srcnat; }
				add rule ip signetwork postrouting ip saddr %s ip daddr %s masquerade'`, lab.Control.IPv4(), pods),
			"nft delete table ip signetwork",
		},
		// A backend must be able to tell a LoadBalancer's client from a node, by its network.
		{lab.Outside, fmt.Sprintf("ip route replace %s dev eth0 src %s", balancers, lab.InternetIPv4), "ip route delete " + balancers},
	}
	for _, node := range lab.Nodes {
		label := fmt.Sprintf("kubectl label --overwrite node %s %s", node, zone)
		all = append(all, change{lab.Control, fmt.Sprintf("%s=zone-%s", label, node), label + "-"})
	}
	return all
}

// adapt makes the changes. Even after an error, undo takes back those that were made.
func adapt(ctx context.Context, l *lab.Lab) (undo func() error, err error) {
	var made []change
	undo = func() (err error) {
		for _, c := range slices.Backward(made) {
			_, failure := lab.Output(l.Command(context.WithoutCancel(ctx), c.host, "sh", "-c", c.undo))
			err = errors.Join(err, failure)
		}
		return err
	}
	for _, c := range changes() {
		if _, err := lab.Output(l.Command(ctx, c.host, "sh", "-c", c.do)); err != nil {
			return undo, err
		}
		made = append(made, c)
	}
	return undo, nil
}
