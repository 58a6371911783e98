package inspect

import (
	"context"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// Rules are the northbound rows that decide where a packet goes.
type Rules struct {
	// Routes and Policies are by router.
	Routes   map[string][]northbound.StaticRoute
	Policies map[string][]northbound.Policy
	// ACLs are by switch, and those of port groups under the empty name.
	ACLs map[string][]northbound.ACL
}

// NewRules returns Rules with no rows.
func NewRules() *Rules {
	return &Rules{
		Routes: map[string][]northbound.StaticRoute{}, Policies: map[string][]northbound.Policy{},
		ACLs: map[string][]northbound.ACL{},
	}
}

// RulesOf returns the routes, policies and switches' ACLs that units ask for.
func RulesOf(units []*northbound.Unit) *Rules {
	rules := NewRules()
	for _, u := range units {
		parents := map[northbound.ID]string{}
		for _, link := range u.Links {
			parents[northbound.ID{Table: link.Relation.Child, Key: link.Child}] = link.Parent
		}
		for _, row := range u.Rows {
			switch parent := parents[row.ID]; value := row.Value.Interface().(type) {
			case northbound.StaticRoute:
				rules.Routes[parent] = append(rules.Routes[parent], value)
			case northbound.Policy:
				rules.Policies[parent] = append(rules.Policies[parent], value)
			case northbound.ACL:
				rules.ACLs[parent] = append(rules.ACLs[parent], value)
			}
		}
	}
	return rules
}

// ReadRules connects to the northbound database, reads its rules, whoever wrote them, and disconnects.
func ReadRules(ctx context.Context, address, certificates string) (*Rules, error) {
	tables := modelsOf(
		northbound.Routers, northbound.StaticRoutes, northbound.Policies, northbound.Switches, northbound.PortGroups, northbound.ACLs)
	conn, err := Database{address, certificates}.dialNorthbound(ctx, tables)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	rules := NewRules()
	routes := ovsconn.Rows[northbound.StaticRoute](conn, northbound.StaticRoutes.Name)
	policies := ovsconn.Rows[northbound.Policy](conn, northbound.Policies.Name)
	for _, router := range ovsconn.Rows[northbound.Router](conn, northbound.Routers.Name) {
		rules.Routes[router.Name] = pick(routes, router.StaticRoutes)
		rules.Policies[router.Name] = pick(policies, router.Policies)
	}
	acls := ovsconn.Rows[northbound.ACL](conn, northbound.ACLs.Name)
	for _, logicalSwitch := range ovsconn.Rows[northbound.Switch](conn, northbound.Switches.Name) {
		rules.ACLs[logicalSwitch.Name] = pick(acls, logicalSwitch.ACLs)
	}
	for _, group := range ovsconn.Rows[northbound.PortGroup](conn, northbound.PortGroups.Name) {
		rules.ACLs[""] = append(rules.ACLs[""], pick(acls, group.ACLs)...)
	}
	return rules, nil
}

func pick[T any](rows map[string]*T, uuids []string) (picked []T) {
	for _, uuid := range uuids {
		if row := rows[uuid]; row != nil {
			picked = append(picked, *row)
		}
	}
	return picked
}
