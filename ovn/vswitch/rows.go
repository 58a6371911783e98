package vswitch

import (
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"
)

const (
	rootTable      = "Open_vSwitch"
	bridgeTable    = "Bridge"
	portTable      = "Port"
	interfaceTable = "Interface"
)

type rootRow struct {
	UUID          string            `ovsdb:"_uuid"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
	OtherConfig   map[string]string `ovsdb:"other_config"`
	Version       *string           `ovsdb:"ovs_version"`
	DatapathTypes []string          `ovsdb:"datapath_types"`
	CurCfg        int               `ovsdb:"cur_cfg"`
	NextCfg       int               `ovsdb:"next_cfg"`
}

type bridgeRow struct {
	UUID         string            `ovsdb:"_uuid"`
	Name         string            `ovsdb:"name"`
	DatapathType string            `ovsdb:"datapath_type"`
	FailMode     *string           `ovsdb:"fail_mode"`
	Ports        []string          `ovsdb:"ports"`
	ExternalIDs  map[string]string `ovsdb:"external_ids"`
	OtherConfig  map[string]string `ovsdb:"other_config"`
}

type portRow struct {
	UUID       string   `ovsdb:"_uuid"`
	Name       string   `ovsdb:"name"`
	Interfaces []string `ovsdb:"interfaces"`
	Tag        *int     `ovsdb:"tag"`
}

type interfaceRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"name"`
	Type        string            `ovsdb:"type"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
	Options     map[string]string `ovsdb:"options"`
	MAC         *string           `ovsdb:"mac"`
	MTURequest  *int              `ovsdb:"mtu_request"`
	OFPort      *int              `ovsdb:"ofport"`
	IfIndex     *int              `ovsdb:"ifindex"`
	Error       *string           `ovsdb:"error"`
}

func databaseModel() (model.ClientDBModel, error) {
	return model.NewClientDBModel(rootTable, map[string]model.Model{
		rootTable: &rootRow{}, bridgeTable: &bridgeRow{}, portTable: &portRow{}, interfaceTable: &interfaceRow{},
	})
}

// monitor lists exactly the columns of the rows above. libovsdb drops a whole
// update that touches any other column, and the cache would go stale unnoticed.
func monitor() *client.Monitor {
	return &client.Monitor{
		Method: ovsdb.ConditionalMonitorRPC,
		Tables: []client.TableMonitor{
			{Table: rootTable, Fields: []string{"external_ids", "other_config", "ovs_version", "datapath_types", "cur_cfg", "next_cfg"}},
			{Table: bridgeTable, Fields: []string{"name", "datapath_type", "fail_mode", "ports", "external_ids", "other_config"}},
			{Table: portTable, Fields: []string{"name", "interfaces", "tag"}},
			{Table: interfaceTable, Fields: []string{
				"name", "type", "external_ids", "options", "mac", "mtu_request", "ofport", "ifindex", "error",
			}},
		},
	}
}

// rows returns a copy of every cached row of a table.
func rows[R any](conn *connection, table string) []*R {
	var all []*R
	for _, m := range conn.cache.Table(table).Rows() {
		if row, ok := m.(*R); ok {
			all = append(all, row)
		}
	}
	return all
}

// lookup returns the cached row with the UUID or name set in key, or nil.
func lookup[R any](conn *connection, table string, key *R) *R {
	_, m, err := conn.cache.Table(table).RowByModel(key)
	if err != nil {
		return nil
	}
	row, _ := m.(*R)
	return row
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func whereUUID(uuid string) []ovsdb.Condition {
	return []ovsdb.Condition{ovsdb.NewCondition("_uuid", ovsdb.ConditionEqual, ovsdb.UUID{GoUUID: uuid})}
}

// optional encodes a column of at most one value, the zero value standing for none.
func optional[T comparable](value T) ovsdb.OvsSet {
	var zero T
	if value == zero {
		return ovsdb.OvsSet{GoSet: []any{}}
	}
	return ovsdb.OvsSet{GoSet: []any{value}}
}

// stringMap encodes a map column, leaving out empty values.
func stringMap(m map[string]string) ovsdb.OvsMap {
	encoded := ovsdb.OvsMap{GoMap: map[any]any{}}
	for key, value := range m {
		if value != "" {
			encoded.GoMap[key] = value
		}
	}
	return encoded
}

// edit collects the changes to one existing row.
type edit struct {
	table, uuid string
	row         ovsdb.Row
	mutations   []ovsdb.Mutation
}

func newEdit(table, uuid string) *edit {
	return &edit{table: table, uuid: uuid, row: ovsdb.Row{}}
}

// mergeKeys sets the keys of want in a map column, and removes those whose value is empty.
func (e *edit) mergeKeys(column string, have, want map[string]string) {
	var stale []any
	fresh := map[string]string{}
	for key, value := range want {
		if have[key] != value {
			stale = append(stale, key)
			fresh[key] = value
		}
	}
	if len(stale) > 0 {
		e.mutations = append(e.mutations,
			ovsdb.Mutation{Column: column, Mutator: ovsdb.MutateOperationDelete, Value: ovsdb.OvsSet{GoSet: stale}},
			ovsdb.Mutation{Column: column, Mutator: ovsdb.MutateOperationInsert, Value: stringMap(fresh)})
	}
}

// link inserts a reference into, or deletes one from, a set column.
func (e *edit) link(column string, mutator ovsdb.Mutator, uuid string) *edit {
	e.mutations = append(e.mutations, ovsdb.Mutation{Column: column, Mutator: mutator, Value: ovsdb.UUID{GoUUID: uuid}})
	return e
}

func (e *edit) operations() []ovsdb.Operation {
	var ops []ovsdb.Operation
	if len(e.row) > 0 {
		ops = append(ops, ovsdb.Operation{Op: ovsdb.OperationUpdate, Table: e.table, Where: whereUUID(e.uuid), Row: e.row})
	}
	if len(e.mutations) > 0 {
		ops = append(ops, ovsdb.Operation{Op: ovsdb.OperationMutate, Table: e.table, Where: whereUUID(e.uuid), Mutations: e.mutations})
	}
	return ops
}
