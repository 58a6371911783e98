package uninstall

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/ovn/appctl"
	"github.com/weftnet/weft/ovn/vswitch"
)

const integrationBridge = "br-int"

// switchFinder has ovs-vswitchd remove the devices, since only it knows them on both datapaths.
func (n Installation) switchFinder(ctx context.Context) (find finder, disconnect func()) {
	socket := filepath.Join(n.Root+n.OVSRunDir, "db.sock")
	// The chart's own switch may still be starting.
	if !exists(socket) && (n.OVSStorage == "" || !exists(n.Root+n.OVSStorage)) {
		return func(context.Context) ([]Leftover, error) { return nil, nil }, func() {}
	}
	ovs := vswitch.New("unix:"+socket, slog.New(slog.DiscardHandler))
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { ovs.Run(ctx) })
	return func(ctx context.Context) ([]Leftover, error) { return n.findInSwitch(ctx, ovs) }, func() { stop(); running.Wait() }
}

func (n Installation) findInSwitch(ctx context.Context, ovs *vswitch.Client) (found []Leftover, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := ovs.WaitConnected(ctx); err != nil {
		return nil, fmt.Errorf("%w; start Open vSwitch, so that Weft's bridges and ports can be removed", err)
	}
	add := func(kind, name string, remove func(context.Context, string) error) {
		found = append(found, Leftover{kind, name, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			return errors.Join(remove(ctx, name), ovs.Sync(ctx))
		}})
	}
	root, err := ovs.Root()
	if err != nil {
		return nil, err
	}
	// Kube-OVN's switch has the same socket, and lacks this key.
	ours := n.OVSStorage != "" && root.ExternalIDs["ovn-bridge-datapath-type"] != ""
	bridges, err := ovs.Bridges()
	// Tunnels end on the other bridges, so OVN's goes first.
	if at := slices.IndexFunc(bridges, func(b vswitch.Bridge) bool { return b.Name == integrationBridge }); at >= 0 && ours {
		bridges = slices.Delete(bridges, at, at+1)
		add("bridge", integrationBridge, func(ctx context.Context, name string) error {
			if err := n.stopController(ctx, ovs); err != nil {
				return err
			}
			return ovs.RemoveBridge(ctx, name)
		})
	}
	for _, bridge := range bridges {
		if datapath.OwnsBridge(bridge) {
			add("bridge", bridge.Name, ovs.RemoveBridge)
			continue
		}
		ports, failure := ovs.Ports(bridge.Name)
		err = errors.Join(err, failure)
		for _, port := range ports {
			if datapath.OwnsPort(port) {
				add("port", port.Name, ovs.RemovePort)
			}
		}
	}
	return found, err
}

// stopController keeps ovn-controller from making its bridge again. The chart starts the next one only once ovn-remote is set.
func (n Installation) stopController(ctx context.Context, ovs *vswitch.Client) error {
	if err := ovs.Configure(ctx, map[string]string{"ovn-remote": ""}, nil); err != nil {
		return err
	}
	// With --restart it does not wait for the southbound database, which may be gone.
	for command := []string{"exit", "--restart"}; ; command = []string{"version"} {
		if _, err := appctl.Run(ctx, n.Root+n.OVNRunDir, "ovn-controller", command[0], command[1:]...); err != nil {
			return context.Cause(ctx)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
