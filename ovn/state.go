package ovn

import (
	"context"
	"net/netip"
	"reflect"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovnstate"
)

type boundPort struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"logical_port"`
	Datapath    string            `ovsdb:"datapath"`
	Key         int               `ovsdb:"tunnel_key"`
	Addresses   []string          `ovsdb:"mac"`
	Chassis     *string           `ovsdb:"chassis"`
	Options     map[string]string `ovsdb:"options"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type boundDatapath struct {
	UUID        string            `ovsdb:"_uuid"`
	Key         int               `ovsdb:"tunnel_key"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type tunnelEnd struct {
	UUID    string `ovsdb:"_uuid"`
	Chassis string `ovsdb:"chassis_name"`
	Type    string `ovsdb:"type"` // libovsdb needs every column of an index
	IP      string `ovsdb:"ip"`
}

// rowsOf returns a table's rows by UUID.
func rowsOf[T any](conn *ovsconn.Conn, table string) map[string]*T {
	rows := map[string]*T{}
	for uuid, row := range conn.Rows(table) {
		if typed, ok := row.(*T); ok {
			rows[uuid] = typed
		}
	}
	return rows
}

// ReadSouthbound connects, reads where each port is, and disconnects.
func ReadSouthbound(ctx context.Context, address, certificates string) (*ovnstate.Southbound, error) {
	conn, err := ovsconn.Dial(ctx, ovsconn.Config{
		Address: address, Certificates: certificates, Database: "OVN_Southbound", Changed: func() {}, Tables: map[string]model.Model{
			"Port_Binding": &boundPort{}, "Datapath_Binding": &boundDatapath{}, "Chassis": &chassis{}, "Encap": &tunnelEnd{},
		},
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	state := &ovnstate.Southbound{Tunnels: map[string]netip.Addr{}}
	nodes, datapaths, hostnames := rowsOf[chassis](conn, "Chassis"), rowsOf[boundDatapath](conn, "Datapath_Binding"), map[string]string{}
	for _, node := range nodes {
		hostnames[node.Name] = node.Hostname
	}
	for _, end := range rowsOf[tunnelEnd](conn, "Encap") {
		if addr, err := netip.ParseAddr(end.IP); err == nil {
			state.Tunnels[hostnames[end.Chassis]] = addr
		}
	}
	for _, port := range rowsOf[boundPort](conn, "Port_Binding") {
		datapath := datapaths[port.Datapath]
		if datapath == nil {
			continue
		}
		binding := ovnstate.Binding{
			Name: port.Name, Key: port.Key, Peer: port.Options["peer"], Addresses: port.Addresses,
			Object: port.ExternalIDs[northbound.KeyObject], Requested: port.Options["requested-chassis"],
			Datapath: ovnstate.Datapath{
				UUID: port.Datapath, Name: datapath.ExternalIDs["name"], Key: datapath.Key, Router: datapath.ExternalIDs["logical-router"] != "",
			},
		}
		if port.Chassis != nil && nodes[*port.Chassis] != nil {
			binding.Node = nodes[*port.Chassis].Hostname
		}
		state.Bindings = append(state.Bindings, binding)
	}
	return state, nil
}

// ReadRules connects to the northbound database, reads its rules, whoever wrote them, and disconnects.
func ReadRules(ctx context.Context, address, certificates string) (*ovnstate.Rules, error) {
	tables := map[string]model.Model{}
	for _, t := range []*northbound.Table{
		northbound.Routers, northbound.StaticRoutes, northbound.Policies, northbound.Switches, northbound.PortGroups, northbound.ACLs,
	} {
		tables[t.Name] = reflect.New(t.Type).Interface()
	}
	conn, err := ovsconn.Dial(ctx, ovsconn.Config{Address: address, Certificates: certificates, Database: database, Tables: tables, Changed: func() {}})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	rules := ovnstate.NewRules()
	routes, policies := rowsOf[northbound.StaticRoute](conn, northbound.StaticRoutes.Name), rowsOf[northbound.Policy](conn, northbound.Policies.Name)
	for _, router := range rowsOf[northbound.Router](conn, northbound.Routers.Name) {
		rules.Routes[router.Name], rules.Policies[router.Name] = pick(routes, router.StaticRoutes), pick(policies, router.Policies)
	}
	acls := rowsOf[northbound.ACL](conn, northbound.ACLs.Name)
	for _, logicalSwitch := range rowsOf[northbound.Switch](conn, northbound.Switches.Name) {
		rules.ACLs[logicalSwitch.Name] = pick(acls, logicalSwitch.ACLs)
	}
	for _, group := range rowsOf[northbound.PortGroup](conn, northbound.PortGroups.Name) {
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
