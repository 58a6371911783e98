package vswitch

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// newPortUUID names the Port row that insertPort adds, within its transaction.
const newPortUUID = "port"

// Port is a bridge port with its one interface, which has the same name.
type Port struct {
	Bridge string
	Name   string
	// Type is empty for an existing network device, or "internal", "geneve", "patch" and so on.
	Type string
	// ExternalIDs and Options are the interface's. OVN binds the logical port named by "iface-id".
	ExternalIDs map[string]string
	Options     map[string]string
	// MAC and MTU are requests; zero leaves the choice to Open vSwitch.
	MAC net.HardwareAddr
	MTU int
	// Tag makes it an access port of that VLAN. It is written, and not read back.
	Tag int

	// The rest is reported by ovs-vswitchd and ignored by EnsurePort.

	// OFPort is 0 until the port is added, and -1 if that failed.
	OFPort  int
	IfIndex int
	Error   string
}

// Installed reports whether ovn-controller has bound the port and installed its flows.
func (p Port) Installed() bool {
	return p.OFPort > 0 && p.ExternalIDs["ovn-installed"] == "true"
}

// Port returns the named port, or ErrNotFound.
func (c *Client) Port(name string) (Port, error) {
	conn, err := c.connection()
	if err != nil {
		return Port{}, err
	}
	return conn.port(name)
}

// Ports returns a bridge's ports, sorted by name and without the bridge's own internal port.
func (c *Client) Ports(bridge string) ([]Port, error) {
	conn, err := c.connection()
	if err != nil {
		return nil, err
	}
	row, err := conn.bridge(bridge)
	if err != nil {
		return nil, err
	}
	var ports []Port
	for _, uuid := range row.Ports {
		port := lookup(conn, portTable, &portRow{UUID: uuid})
		if port == nil || port.Name == bridge {
			continue
		}
		if iface := lookup(conn, interfaceTable, &interfaceRow{Name: port.Name}); iface != nil {
			ports = append(ports, newPort(bridge, iface))
		}
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Name, b.Name) })
	return ports, nil
}

// EnsurePort adds the port, or updates it and moves it to its bridge. In the maps, an empty value removes its key.
func (c *Client) EnsurePort(ctx context.Context, want Port) error {
	err := c.write(ctx, func(conn *connection) ([]ovsdb.Operation, error) {
		bridge, err := conn.bridge(want.Bridge)
		if err != nil {
			return nil, err
		}
		attach := newEdit(bridgeTable, bridge.UUID)
		port, current := conn.portAndBridge(want.Name)
		iface := lookup(conn, interfaceTable, &interfaceRow{Name: want.Name})
		if current == nil || iface == nil {
			return append(insertPort(want), attach.link("ports", ovsdb.MutateOperationInsert, newPortUUID).operations()...), nil
		}
		ops := updateInterface(iface, want)
		if valueOf(port.Tag) != want.Tag {
			ops = append(ops, ovsdb.Operation{
				Op: ovsdb.OperationUpdate, Table: portTable, Where: whereUUID(port.UUID), Row: ovsdb.Row{"tag": optional(want.Tag)},
			})
		}
		if current.UUID != bridge.UUID {
			ops = append(ops, detach(current, port)...)
			ops = append(ops, attach.link("ports", ovsdb.MutateOperationInsert, port.UUID).operations()...)
		}
		return ops, nil
	})
	if err != nil {
		return fmt.Errorf("add port %s to %s: %w", want.Name, want.Bridge, err)
	}
	return nil
}

// RemovePort removes the port from whichever bridge has it, if any does.
func (c *Client) RemovePort(ctx context.Context, name string) error {
	err := c.write(ctx, func(conn *connection) ([]ovsdb.Operation, error) {
		port, current := conn.portAndBridge(name)
		if current == nil {
			return nil, nil
		}
		return detach(current, port), nil
	})
	if err != nil {
		return fmt.Errorf("remove port %s: %w", name, err)
	}
	return nil
}

// WaitPort returns the port once ready accepts it. It fails at once if the port does not exist or is removed.
func (c *Client) WaitPort(ctx context.Context, name string, ready func(Port) bool) (Port, error) {
	var port Port
	err := c.await(ctx, func(conn *connection) (_ bool, err error) {
		port, err = conn.port(name)
		return err == nil && ready(port), err
	})
	if err != nil && port.Error != "" {
		err = fmt.Errorf("%w; Open vSwitch reports: %s", err, port.Error)
	}
	return port, err
}

// WaitInstalled returns the port once ovn-controller has installed its flows.
func (c *Client) WaitInstalled(ctx context.Context, name string) (Port, error) {
	port, err := c.WaitPort(ctx, name, Port.Installed)
	if err != nil {
		return port, fmt.Errorf("wait for ovn-controller to install %s: %w", name, err)
	}
	return port, nil
}

func (conn *connection) portAndBridge(name string) (*portRow, *bridgeRow) {
	if port := lookup(conn, portTable, &portRow{Name: name}); port != nil {
		for _, bridge := range rows[bridgeRow](conn, bridgeTable) {
			if slices.Contains(bridge.Ports, port.UUID) {
				return port, bridge
			}
		}
	}
	return nil, nil
}

// port goes by the Interface row alone, because the cache takes in a transaction one table at a time.
func (conn *connection) port(name string) (Port, error) {
	iface := lookup(conn, interfaceTable, &interfaceRow{Name: name})
	if iface == nil {
		return Port{}, fmt.Errorf("port %s: %w", name, ErrNotFound)
	}
	_, bridge := conn.portAndBridge(name)
	return newPort(valueOf(bridge).Name, iface), nil
}

func newPort(bridge string, iface *interfaceRow) Port {
	mac, _ := net.ParseMAC(valueOf(iface.MAC)) // Open vSwitch ignores a malformed request too.
	return Port{
		Bridge: bridge, Name: iface.Name, Type: iface.Type, ExternalIDs: iface.ExternalIDs, Options: iface.Options,
		MAC: mac, MTU: valueOf(iface.MTURequest),
		OFPort: valueOf(iface.OFPort), IfIndex: valueOf(iface.IfIndex), Error: valueOf(iface.Error),
	}
}

func insertPort(p Port) []ovsdb.Operation {
	return []ovsdb.Operation{{
		Op: ovsdb.OperationInsert, Table: interfaceTable, UUIDName: "iface",
		Row: ovsdb.Row{
			"name": p.Name, "type": p.Type, "external_ids": stringMap(p.ExternalIDs), "options": stringMap(p.Options),
			"mac": optional(p.MAC.String()), "mtu_request": optional(p.MTU),
		},
	}, {
		Op: ovsdb.OperationInsert, Table: portTable, UUIDName: newPortUUID,
		Row: ovsdb.Row{"name": p.Name, "interfaces": ovsdb.UUID{GoUUID: "iface"}, "tag": optional(p.Tag)},
	}}
}

func updateInterface(have *interfaceRow, want Port) []ovsdb.Operation {
	e := newEdit(interfaceTable, have.UUID)
	if have.Type != want.Type {
		e.row["type"] = want.Type
	}
	if valueOf(have.MAC) != want.MAC.String() {
		e.row["mac"] = optional(want.MAC.String())
	}
	if valueOf(have.MTURequest) != want.MTU {
		e.row["mtu_request"] = optional(want.MTU)
	}
	e.mergeKeys("external_ids", have.ExternalIDs, want.ExternalIDs)
	e.mergeKeys("options", have.Options, want.Options)
	return e.operations()
}

// detach drops the bridge's reference, upon which the server collects the Port and Interface rows.
func detach(bridge *bridgeRow, port *portRow) []ovsdb.Operation {
	return newEdit(bridgeTable, bridge.UUID).link("ports", ovsdb.MutateOperationDelete, port.UUID).operations()
}
