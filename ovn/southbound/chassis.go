package southbound

import (
	"context"
	"fmt"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// RemoveChassis deletes a departed node from the southbound database. While its
// row stays, no other node can register with the same tunnel address.
func RemoveChassis(ctx context.Context, address, certificates, node string) error {
	c, err := Dial(ctx, address, certificates, &Chassis{})
	if err != nil {
		return err
	}
	defer c.Close()
	var ops []ovsdb.Operation
	for uuid, chassis := range Rows[Chassis](c) {
		if chassis.Hostname != node {
			continue
		}
		sameUUID := ovsdb.NewCondition("_uuid", ovsdb.ConditionEqual, ovsdb.UUID{GoUUID: uuid})
		sameName := ovsdb.NewCondition("name", ovsdb.ConditionEqual, chassis.Name)
		ops = append(ops,
			ovsdb.Operation{Op: ovsdb.OperationDelete, Table: Chassis{}.table(), Where: []ovsdb.Condition{sameUUID}},
			ovsdb.Operation{Op: ovsdb.OperationDelete, Table: ChassisPrivate{}.table(), Where: []ovsdb.Condition{sameName}})
	}
	if len(ops) == 0 {
		return nil
	}
	if err := c.conn.Transact(ctx, ops...); err != nil {
		return fmt.Errorf("remove the chassis of %s: %w", node, err)
	}
	return nil
}
