package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

const globalTable = "NB_Global"

type globalRow struct {
	UUID       string `ovsdb:"_uuid"`
	Sequence   int    `ovsdb:"nb_cfg"`
	Translated int    `ovsdb:"sb_cfg"`
}

// Northbound follows the northbound database until it is closed.
type Northbound struct{ conn *ovsconn.Conn }

// OpenNorthbound connects. ctx bounds only that.
func OpenNorthbound(ctx context.Context, database Database) (*Northbound, error) {
	tables := modelsOf(northbound.Tables...)
	tables[globalTable] = &globalRow{}
	conn, err := database.dialNorthbound(ctx, tables)
	if err != nil {
		return nil, err
	}
	return &Northbound{conn}, nil
}

// Close disconnects.
func (n *Northbound) Close() { n.conn.Close() }

func (n *Northbound) global() globalRow {
	for _, row := range ovsconn.Rows[globalRow](n.conn, globalTable) {
		return *row
	}
	return globalRow{}
}

// RaiseSequence raises the sequence number, as "ovn-nbctl sync" does, and returns it. ovn-northd and each node echo it.
func (n *Northbound) RaiseSequence(ctx context.Context) (int, error) {
	uuid := n.global().UUID
	if uuid == "" {
		return 0, errors.New("the northbound database is empty")
	}
	err := n.conn.Transact(ctx, ovsdb.Operation{
		Op: ovsdb.OperationMutate, Table: globalTable,
		Where:     []ovsdb.Condition{ovsdb.NewCondition(northbound.ColumnUUID, ovsdb.ConditionEqual, ovsdb.UUID{GoUUID: uuid})},
		Mutations: []ovsdb.Mutation{{Column: "nb_cfg", Mutator: ovsdb.MutateOperationAdd, Value: 1}},
	})
	return n.global().Sequence, err
}

// Translated returns the last sequence number that ovn-northd has carried to the southbound database.
func (n *Northbound) Translated() int { return n.global().Translated }

// ForeignRow is a row that someone else has put in one of Weft's routers or switches.
type ForeignRow struct {
	// Text describes it, and Removal is the ovn-nbctl command that removes it.
	Text, Removal string
}

// Routers returns the names of Weft's routers, each with its foreign rows.
func (n *Northbound) Routers() map[string][]ForeignRow {
	policies := foreignRows(n, northbound.RouterHasPolicy, func(p *northbound.Policy) (map[string]string, string) {
		return p.ExternalIDs, fmt.Sprintf("policy %d %q %s", p.Priority, p.Match, p.Action)
	})
	routes := foreignRows(n, northbound.RouterHasRoute, func(r *northbound.StaticRoute) (map[string]string, string) {
		return r.ExternalIDs, fmt.Sprintf("route to %s via %s", r.Prefix, r.NextHop)
	})
	found := map[string][]ForeignRow{}
	for _, router := range ovsconn.Rows[northbound.Router](n.conn, northbound.Routers.Name) {
		if router.ExternalIDs[northbound.KeyID] != "" {
			found[router.Name] = append(policies(router.Name, router.Policies), routes(router.Name, router.StaticRoutes)...)
		}
	}
	return found
}

// Switches is Routers for switches.
func (n *Northbound) Switches() map[string][]ForeignRow {
	acls := foreignRows(n, northbound.SwitchHasACL, func(a *northbound.ACL) (map[string]string, string) {
		return a.ExternalIDs, fmt.Sprintf("ACL %d %q %s", a.Priority, a.Match, a.Action)
	})
	ports := foreignRows(n, northbound.SwitchHasPort, func(p *northbound.SwitchPort) (map[string]string, string) {
		return p.ExternalIDs, "port " + p.Name
	})
	found := map[string][]ForeignRow{}
	for _, sw := range ovsconn.Rows[northbound.Switch](n.conn, northbound.Switches.Name) {
		if sw.ExternalIDs[northbound.KeyID] != "" {
			found[sw.Name] = append(acls(sw.Name, sw.ACLs), ports(sw.Name, sw.Ports)...)
		}
	}
	return found
}

// foreignRows returns a function that picks, among a parent's children, those that are not Weft's.
func foreignRows[R any](
	n *Northbound, relation *northbound.Relation, describe func(*R) (ids map[string]string, text string),
) func(string, []string) []ForeignRow {
	children := ovsconn.Rows[R](n.conn, relation.Child.Name)
	return func(parent string, uuids []string) (found []ForeignRow) {
		for _, uuid := range uuids {
			if children[uuid] == nil {
				continue
			}
			if ids, text := describe(children[uuid]); ids[northbound.KeyID] == "" {
				removal := fmt.Sprintf("ovn-nbctl remove %s %s %s %s", relation.Parent.Name, parent, relation.Column, uuid)
				found = append(found, ForeignRow{text, removal})
			}
		}
		return found
	}
}
