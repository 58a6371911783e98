package vswitch

import (
	"context"
	"errors"
	"fmt"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// Root is the switch-wide configuration.
type Root struct {
	ExternalIDs map[string]string
	OtherConfig map[string]string
	// Version is empty unless the start-up script records it.
	Version string
	// DatapathTypes is empty until ovs-vswitchd has started.
	DatapathTypes []string
}

// Root returns the switch-wide configuration.
func (c *Client) Root() (Root, error) {
	conn, err := c.connection()
	if err != nil {
		return Root{}, err
	}
	row := conn.root()
	if row == nil {
		return Root{}, errUninitialised
	}
	return Root{row.ExternalIDs, row.OtherConfig, valueOf(row.Version), row.DatapathTypes}, nil
}

// Configure sets the given keys of the switch-wide external_ids and other_config. An empty value removes its key.
func (c *Client) Configure(ctx context.Context, externalIDs, otherConfig map[string]string) error {
	err := c.writeRoot(ctx, func(_ *connection, root *rootRow) []ovsdb.Operation {
		e := newEdit(rootTable, root.UUID)
		e.mergeKeys("external_ids", root.ExternalIDs, externalIDs)
		e.mergeKeys("other_config", root.OtherConfig, otherConfig)
		return e.operations()
	})
	if err != nil {
		return fmt.Errorf("configure Open vSwitch: %w", err)
	}
	return nil
}

// Sync returns once ovs-vswitchd has acted on every earlier write, as ovs-vsctl does by default.
func (c *Client) Sync(ctx context.Context) error {
	var target int
	err := c.writeRoot(ctx, func(_ *connection, root *rootRow) []ovsdb.Operation {
		target = root.NextCfg + 1
		e := newEdit(rootTable, root.UUID)
		e.mutations = []ovsdb.Mutation{{Column: "next_cfg", Mutator: ovsdb.MutateOperationAdd, Value: 1}}
		return e.operations()
	})
	if err == nil {
		err = c.await(ctx, func(conn *connection) (bool, error) {
			root := conn.root()
			return root != nil && root.CurCfg >= target, nil
		})
	}
	if err != nil {
		return fmt.Errorf("wait for ovs-vswitchd: %w", err)
	}
	return nil
}

var errUninitialised = errors.New("the Open vSwitch database is empty: ovs-vswitchd has not started yet")

func (conn *connection) root() *rootRow {
	for _, row := range rows[rootRow](conn, rootTable) {
		return row
	}
	return nil
}

// writeRoot is write for plans that need the root row, which a new database lacks at first.
func (c *Client) writeRoot(ctx context.Context, plan func(*connection, *rootRow) []ovsdb.Operation) error {
	if err := c.await(ctx, func(conn *connection) (bool, error) { return conn.root() != nil, nil }); err != nil {
		return err
	}
	return c.write(ctx, func(conn *connection) ([]ovsdb.Operation, error) {
		root := conn.root()
		if root == nil {
			return nil, errUninitialised
		}
		return plan(conn, root), nil
	})
}
