// Package survey shows "weft doctor" what OVN's databases really hold. It is not a stable API.
package survey

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
)

// Database says how to reach one database.
type Database struct {
	Address string
	// Certificates is the folder with the client's certificates, or empty for none.
	Certificates string
}

func (d Database) dial(ctx context.Context, name string, tables map[string]model.Model) (*ovsconn.Conn, error) {
	return ovsconn.Dial(ctx, ovsconn.Config{Address: d.Address, Certificates: d.Certificates, Database: name, Tables: tables, Changed: func() {}})
}

func rows[R any](conn *ovsconn.Conn, table string) map[string]*R {
	typed := map[string]*R{}
	for uuid, row := range conn.Rows(table) {
		typed[uuid], _ = row.(*R) // A table's rows have its model's type.
	}
	return typed
}

// Each row type includes its table's index columns, which the client's cache needs.
type (
	chassisRow struct {
		UUID     string   `ovsdb:"_uuid"`
		Name     string   `ovsdb:"name"`
		Hostname string   `ovsdb:"hostname"`
		Encaps   []string `ovsdb:"encaps"`
	}
	encapRow struct {
		UUID string `ovsdb:"_uuid"`
		Type string `ovsdb:"type"`
		IP   string `ovsdb:"ip"`
	}
	progressRow struct {
		UUID     string `ovsdb:"_uuid"`
		Name     string `ovsdb:"name"`
		Sequence int    `ovsdb:"nb_cfg"`
	}
	bindingRow struct {
		UUID      string            `ovsdb:"_uuid"`
		Name      string            `ovsdb:"logical_port"`
		Datapath  string            `ovsdb:"datapath"`
		TunnelKey int               `ovsdb:"tunnel_key"`
		Chassis   *string           `ovsdb:"chassis"`
		Addresses []string          `ovsdb:"mac"`
		Options   map[string]string `ovsdb:"options"`
	}
)

// Southbound follows the southbound database until it is closed.
type Southbound struct{ conn *ovsconn.Conn }

// OpenSouthbound connects. ctx bounds only that.
func OpenSouthbound(ctx context.Context, database Database) (*Southbound, error) {
	conn, err := database.dial(ctx, "OVN_Southbound", map[string]model.Model{
		"Chassis": &chassisRow{}, "Encap": &encapRow{}, "Chassis_Private": &progressRow{}, "Port_Binding": &bindingRow{},
	})
	if err != nil {
		return nil, err
	}
	return &Southbound{conn}, nil
}

// Close disconnects.
func (s *Southbound) Close() { s.conn.Close() }

// Chassis is a node as it has registered itself.
type Chassis struct {
	Node   string
	Tunnel netip.Addr
	// Sequence is the last mark of Northbound.Mark that the node has caught up with.
	Sequence int
}

// Chassis returns every node, in order of name.
func (s *Southbound) Chassis() (all []Chassis) {
	encaps, progress := rows[encapRow](s.conn, "Encap"), map[string]int{}
	for _, row := range rows[progressRow](s.conn, "Chassis_Private") {
		progress[row.Name] = row.Sequence
	}
	for _, row := range rows[chassisRow](s.conn, "Chassis") {
		chassis := Chassis{Node: row.Hostname, Sequence: progress[row.Name]}
		for _, uuid := range row.Encaps {
			if encap := encaps[uuid]; encap != nil && encap.Type == "geneve" {
				chassis.Tunnel, _ = netip.ParseAddr(encap.IP) // An invalid address is reported as having no tunnel.
			}
		}
		all = append(all, chassis)
	}
	slices.SortFunc(all, func(a, b Chassis) int { return cmp.Compare(a.Node, b.Node) })
	return all
}

// Binding is a logical port.
type Binding struct {
	// Node has claimed the port, and Requested is meant to. Either may be empty.
	Node, Requested string
	IsPod           bool
	Addresses       []netip.Addr
}

// Bindings returns every logical port, by name.
func (s *Southbound) Bindings() map[string]Binding {
	chassis, all := rows[chassisRow](s.conn, "Chassis"), map[string]Binding{}
	for _, row := range rows[bindingRow](s.conn, "Port_Binding") {
		binding := Binding{Requested: row.Options["requested-chassis"], IsPod: row.Options["iface-id-ver"] != ""}
		if row.Chassis != nil && chassis[*row.Chassis] != nil {
			binding.Node = chassis[*row.Chassis].Hostname
		}
		for word := range strings.FieldsSeq(strings.Join(row.Addresses, " ")) {
			if address, err := netip.ParseAddr(word); err == nil {
				binding.Addresses = append(binding.Addresses, address)
			}
		}
		all[row.Name] = binding
	}
	return all
}
