package datapath

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/datapath/nudge"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// OVN empties a port's conntrack zone when it binds the port anew, and the userspace datapath loses every zone when it restarts. Under
// a NetworkPolicy, replies to the pod then look like new connections, and are dropped until the pod itself sends. One that is waiting
// for an answer sends nothing before its keepalive, if it has any. So the pod is made to send, and the ACLs judge that packet as usual.

// nudgePauses separate the rounds. After a restart of Open vSwitch, the rules are not back for the first ones.
var nudgePauses = []time.Duration{time.Second, time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second}

// resumeConnections nudges the pods whose ports have been installed again, until ctx ends.
func (d *Datapath) resumeConnections(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	running := map[string]context.CancelFunc{}
	before := d.installTimes()
	// A sandbox has no connections when its port is first installed, and listing them costs a walk of all the node's sockets.
	used := map[string]bool{}
	for _, port := range d.knownPorts() {
		used[port.Netns] = true
	}
	for ctx.Err() == nil {
		changed, now := d.ovs.Changed(), d.installTimes()
		for name, stop := range running {
			if at, installed := now[name]; !installed || at != before[name] {
				stop()
				delete(running, name)
			}
		}
		for name, at := range now {
			port, ok := d.knownPort(name)
			if ok && at != before[name] && used[port.Netns] {
				rounds, stop := context.WithCancel(ctx)
				running[name] = stop
				tasks.Go(func() { d.nudgePod(rounds, port) })
			}
			used[port.Netns] = true
		}
		if len(used) > 2*len(now) {
			maps.DeleteFunc(used, func(sandbox string, _ bool) bool { return !namespaces.Exists(sandbox) })
		}
		before = now
		select {
		case <-ctx.Done():
		case <-changed:
			pause(ctx, retryInterval)
		case <-d.zonesLost:
			clear(before)
		}
	}
}

// installTimes says when ovn-controller last installed each pod's port. It leaves out those that are not installed.
func (d *Datapath) installTimes() map[string]string {
	times := map[string]string{}
	for _, port := range d.knownPorts() {
		name, _ := d.rowNames(port)
		if row, err := d.ovs.Port(name); err == nil && row.Installed() && port.Netns != "" && !port.Forwards {
			times[port.Name] = row.ExternalIDs["ovn-installed-ts"]
		}
	}
	return times
}

// nudgePod ends at once for a pod that has opened no connection.
func (d *Datapath) nudgePod(ctx context.Context, port Port) {
	for _, length := range nudgePauses {
		count, err := nudgeIn(port.Netns)
		if err != nil && namespaces.Exists(port.Netns) {
			d.log.Warn("a pod's connections may stall until it sends", "port", port.Name, "error", err)
		}
		if count == 0 {
			return
		}
		pause(ctx, length)
		if ctx.Err() != nil {
			return
		}
	}
}

func nudgeIn(path string) (count int, err error) {
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return 0, err
	}
	defer ns.Close()
	err = namespaces.Do(ns, func() error {
		count, err = nudge.Outbound()
		return err
	})
	return count, err
}
