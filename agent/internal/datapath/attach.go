package datapath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/ovn/vswitch"
)

// Attach binds a veth as a logical port, in place of any earlier port with its name or interface.
func (d *Datapath) Attach(ctx context.Context, port Port) error {
	port = port.clone()
	err := d.exclusively(ctx, func() error {
		if err := port.validate(); err != nil {
			return err
		}
		veth, err := d.findVeth(port.Interface)
		if err != nil {
			return err
		}
		for _, old := range d.knownPorts() {
			same := old.Name == port.Name && old.Interface == port.Interface && old.Version == port.Version
			// A new row keeps the old port's ovn-installed from being taken for the new one's.
			if !same && (old.Name == port.Name || old.Interface == port.Interface) {
				if err := d.unplug(ctx, old); err != nil {
					return err
				}
			}
		}
		// The port is known even if plugging fails midway, so that Detach clears what was left.
		d.mu.Lock()
		d.ports[port.Name] = port
		d.mu.Unlock()
		return d.plug(ctx, port, veth)
	})
	if err != nil {
		return fmt.Errorf("attach port %s: %w", port.Name, err)
	}
	return nil
}

// WaitInstalled returns once ovn-controller has installed an attached port's flows.
func (d *Datapath) WaitInstalled(ctx context.Context, name string) error {
	port, ok := d.knownPort(name)
	if !ok {
		return fmt.Errorf("port %s is not attached", name)
	}
	row, _ := d.rowNames(port)
	_, err := d.ovs.WaitInstalled(ctx, row)
	return err
}

// Detach unbinds a port, if it is attached. The caller then deletes its veth.
func (d *Datapath) Detach(ctx context.Context, name string) error {
	err := d.exclusively(ctx, func() error {
		if port, ok := d.knownPort(name); ok {
			return d.unplug(ctx, port)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("detach port %s: %w", name, err)
	}
	return nil
}

// Ports returns the attached ports by name, including those whose veth has gone.
func (d *Datapath) Ports(ctx context.Context) ([]Port, error) {
	return d.knownPorts(), ctx.Err()
}

func (d *Datapath) knownPort(name string) (Port, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	port, ok := d.ports[name]
	return port, ok
}

func (d *Datapath) knownPorts() []Port {
	d.mu.Lock()
	defer d.mu.Unlock()
	ports := make([]Port, 0, len(d.ports))
	for _, port := range d.ports {
		ports = append(ports, port.clone())
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Name, b.Name) })
	return ports
}

func (d *Datapath) recoverPorts() error {
	rows, err := d.ovs.Ports(integrationBridge)
	if err != nil && !errors.Is(err, vswitch.ErrNotFound) {
		return err
	}
	for _, row := range rows {
		if !ours(row) {
			continue
		}
		if port, err := decodePort(row); err != nil {
			d.log.Warn("leaving alone a port that cannot be read", "interface", row.Name, "error", err)
		} else {
			d.ports[port.Name] = port
		}
	}
	return nil
}

// repairPorts plugs the ports that are not as they were left; with all, every port.
func (d *Datapath) repairPorts(ctx context.Context, all bool) error {
	found, err := d.takeInventory()
	if err != nil {
		return err
	}
	d.pruneQueues(found)
	wired := d.wiredDevices()
	for _, port := range d.knownPorts() {
		veth, exists := found.links[port.Interface]
		// A port whose veth has gone waits for its owner to detach it.
		if !exists || veth.Type() != "veth" {
			continue
		}
		if !all && d.intact(port, wired[port.Name], found) {
			d.restoreIsolation(port)
			continue
		}
		err := d.plug(ctx, port, veth)
		if ctx.Err() != nil {
			return err
		}
		if err != nil {
			d.log.Warn("cannot repair a port", "port", port.Name, "error", err)
		}
	}
	return nil
}

func (d *Datapath) findVeth(name string) (netlink.Link, error) {
	link, err := d.host.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("interface %s: %w", name, err)
	}
	if link.Type() != "veth" {
		return nil, fmt.Errorf("interface %s is a %s, not a veth", name, link.Type())
	}
	return link, nil
}
