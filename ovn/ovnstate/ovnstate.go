// Package ovnstate is what OVN's databases held at one moment, as plain data
// for the debugging commands. Package ovn reads it.
package ovnstate

import (
	"net/netip"

	"github.com/weftnet/weft/ovn/northbound"
)

// Datapath is a logical switch or router of the southbound database.
type Datapath struct {
	UUID, Name string
	Router     bool
	// Key is its VNI in tunnels.
	Key int
}

// Binding is a logical port of the southbound database.
type Binding struct {
	Name     string
	Datapath Datapath
	Key      int
	// Peer is the other end of a link between two datapaths, and empty for any other port.
	Peer string
	// Addresses each hold a MAC, followed by addresses or prefixes.
	Addresses []string
	// Object is what the port was made from, as in northbound.KeyObject.
	Object string
	// Node is where the port is bound, and Requested where it should be. Either may be empty.
	Node, Requested string
}

// Southbound is where OVN has put each port.
type Southbound struct {
	Bindings []Binding
	// Tunnels holds each node's tunnel address.
	Tunnels map[string]netip.Addr
}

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
