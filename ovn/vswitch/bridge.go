package vswitch

import (
	"context"
	"fmt"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// Bridge is an Open vSwitch bridge.
type Bridge struct {
	Name string
	// DatapathType is "system" or empty for the kernel's datapath, and "netdev" for the userspace one.
	DatapathType string
	// FailMode is "secure", "standalone" or empty.
	FailMode    string
	ExternalIDs map[string]string
	OtherConfig map[string]string
}

// Bridge returns the named bridge, or ErrNotFound.
func (c *Client) Bridge(name string) (Bridge, error) {
	conn, err := c.connection()
	if err != nil {
		return Bridge{}, err
	}
	row, err := conn.bridge(name)
	if err != nil {
		return Bridge{}, err
	}
	return Bridge{row.Name, row.DatapathType, valueOf(row.FailMode), row.ExternalIDs, row.OtherConfig}, nil
}

// Bridges returns every bridge, in no order.
func (c *Client) Bridges() (bridges []Bridge, err error) {
	conn, err := c.connection()
	if err != nil {
		return nil, err
	}
	for _, row := range rows[bridgeRow](conn, bridgeTable) {
		bridges = append(bridges, Bridge{row.Name, row.DatapathType, valueOf(row.FailMode), row.ExternalIDs, row.OtherConfig})
	}
	return bridges, nil
}

// EnsureBridge creates the bridge with its internal port, or updates it. In the maps, an empty value removes its key.
func (c *Client) EnsureBridge(ctx context.Context, want Bridge) error {
	err := c.writeRoot(ctx, func(conn *connection, root *rootRow) []ovsdb.Operation {
		if have, err := conn.bridge(want.Name); err == nil {
			return updateBridge(have, want)
		}
		ops := append(insertPort(Port{Name: want.Name, Type: "internal"}), ovsdb.Operation{
			Op: ovsdb.OperationInsert, Table: bridgeTable, UUIDName: "bridge",
			Row: ovsdb.Row{
				"name": want.Name, "datapath_type": want.DatapathType, "fail_mode": optional(want.FailMode),
				"external_ids": stringMap(want.ExternalIDs), "other_config": stringMap(want.OtherConfig),
				"ports": ovsdb.UUID{GoUUID: newPortUUID},
			},
		})
		return append(ops, newEdit(rootTable, root.UUID).link("bridges", ovsdb.MutateOperationInsert, "bridge").operations()...)
	})
	if err != nil {
		return fmt.Errorf("ensure bridge %s: %w", want.Name, err)
	}
	return nil
}

// RemoveBridge removes the bridge and its ports, if it exists.
func (c *Client) RemoveBridge(ctx context.Context, name string) error {
	err := c.writeRoot(ctx, func(conn *connection, root *rootRow) []ovsdb.Operation {
		have, err := conn.bridge(name)
		if err != nil {
			return nil
		}
		return newEdit(rootTable, root.UUID).link("bridges", ovsdb.MutateOperationDelete, have.UUID).operations()
	})
	if err != nil {
		return fmt.Errorf("remove bridge %s: %w", name, err)
	}
	return nil
}

func (conn *connection) bridge(name string) (*bridgeRow, error) {
	row := lookup(conn, bridgeTable, &bridgeRow{Name: name})
	if row == nil {
		return nil, fmt.Errorf("bridge %s: %w", name, ErrNotFound)
	}
	return row, nil
}

func updateBridge(have *bridgeRow, want Bridge) []ovsdb.Operation {
	e := newEdit(bridgeTable, have.UUID)
	if have.DatapathType != want.DatapathType {
		e.row["datapath_type"] = want.DatapathType
	}
	if valueOf(have.FailMode) != want.FailMode {
		e.row["fail_mode"] = optional(want.FailMode)
	}
	e.mergeKeys("external_ids", have.ExternalIDs, want.ExternalIDs)
	e.mergeKeys("other_config", have.OtherConfig, want.OtherConfig)
	return e.operations()
}
