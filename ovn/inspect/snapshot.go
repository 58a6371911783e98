package inspect

import (
	"context"
	"net/netip"

	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/southbound"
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

// Snapshot is where OVN had put each port at one moment.
type Snapshot struct {
	Bindings []Binding
	// Tunnels holds each node's tunnel address.
	Tunnels map[string]netip.Addr
}

// ReadSnapshot connects to the southbound database, reads where each port is, and disconnects.
func ReadSnapshot(ctx context.Context, address, certificates string) (*Snapshot, error) {
	conn, err := southbound.Dial(ctx, address, certificates,
		&southbound.PortBindingWithIDs{}, &southbound.DatapathBinding{}, &southbound.Chassis{}, &southbound.Encap{})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	snapshot := &Snapshot{Tunnels: map[string]netip.Addr{}}
	chassis := southbound.Rows[southbound.Chassis](conn)
	tunnels := tunnelAddresses(conn)
	for _, row := range chassis {
		if address, ok := tunnels[row.Name]; ok {
			snapshot.Tunnels[row.Hostname] = address
		}
	}
	datapaths := southbound.Rows[southbound.DatapathBinding](conn)
	for _, port := range southbound.Rows[southbound.PortBindingWithIDs](conn) {
		datapath := datapaths[port.Datapath]
		if datapath == nil {
			continue
		}
		snapshot.Bindings = append(snapshot.Bindings, Binding{
			Name: port.Name, Key: port.TunnelKey, Peer: port.Options["peer"], Addresses: port.Addresses,
			Datapath: Datapath{
				UUID: port.Datapath, Name: datapath.ExternalIDs["name"], Key: datapath.TunnelKey, Router: datapath.IsRouter(),
			},
			Object: port.ExternalIDs[northbound.KeyObject],
			Node:   hostname(chassis, port.Chassis), Requested: port.Options["requested-chassis"],
		})
	}
	return snapshot, nil
}
