package ovn

import (
	"context"
	"fmt"

	"github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

type chassis struct {
	UUID     string `ovsdb:"_uuid"`
	Name     string `ovsdb:"name"`
	Hostname string `ovsdb:"hostname"`
}

// RemoveChassis deletes a departed node from the southbound database. While its
// row stays, no other node can register with the same tunnel address.
func RemoveChassis(ctx context.Context, southbound, certificates, node string) error {
	conn, err := ovsconn.Dial(ctx, ovsconn.Config{
		Address: southbound, Certificates: certificates,
		Database: "OVN_Southbound", Tables: map[string]model.Model{"Chassis": &chassis{}}, Changed: func() {},
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	var ops []ovsdb.Operation
	for uuid, row := range conn.Rows("Chassis") {
		if c, ok := row.(*chassis); ok && c.Hostname == node {
			sameName := []ovsdb.Condition{ovsdb.NewCondition(northbound.ColumnName, ovsdb.ConditionEqual, c.Name)}
			ops = append(ops,
				ovsdb.Operation{Op: ovsdb.OperationDelete, Table: "Chassis", Where: byUUID(uuid)},
				ovsdb.Operation{Op: ovsdb.OperationDelete, Table: "Chassis_Private", Where: sameName})
		}
	}
	if len(ops) == 0 {
		return nil
	}
	if err := conn.Transact(ctx, ops...); err != nil {
		return fmt.Errorf("remove the chassis of %s: %w", node, err)
	}
	return nil
}
