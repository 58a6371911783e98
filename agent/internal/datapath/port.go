package datapath

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/ovn/vswitch"
)

// Port is a logical switch port bound on this node. All of it is stored in
// Open vSwitch, so a new agent finds it again with Ports.
type Port struct {
	// Name is the OVN logical port's name.
	Name string
	// Version is OVN's iface-id-ver: a pod's UID, or empty.
	Version string
	// Interface is the end of a veth pair that lies in the node's namespace.
	// The caller creates and deletes the pair, and sets its MTU before Attach.
	Interface string
	// Netns is the path of the namespace with the other end; empty means the node's.
	Netns string
	VPC   string
	// MAC and Addresses belong to the other end.
	MAC       net.HardwareAddr
	Addresses []netip.Addr
	// Forwards marks a port that also carries others' addresses, such as the
	// node's own or an egress replica's. OVN alone checks its sources.
	Forwards bool
	// Bandwidth caps the other end, which must be in another namespace. See Uncapped.
	Bandwidth bitrate.Caps
	// Labels are the caller's own.
	Labels map[string]string
}

func (p Port) validate() error {
	switch {
	case p.Name == "":
		return errors.New("the logical port has no name")
	case p.Interface == "":
		return errors.New("no interface is named")
	case len(p.MAC) != 6:
		return fmt.Errorf("%q is not an Ethernet address", p.MAC)
	}
	return nil
}

func (p Port) clone() Port {
	p.MAC, p.Addresses, p.Labels = slices.Clone(p.MAC), slices.Clone(p.Addresses), maps.Clone(p.Labels)
	return p
}

// Keys in an Interface row's external_ids. OVN reads the first two.
const (
	nameKey    = "iface-id"
	versionKey = "iface-id-ver"
	stateKey   = "weft-port"
)

const stateFormat = 1

// portState is the stored form of what OVN's keys do not hold.
type portState struct {
	Format    int               `json:"format"`
	Interface string            `json:"interface"`
	Netns     string            `json:"netns,omitempty"`
	VPC       string            `json:"vpc,omitempty"`
	MAC       string            `json:"mac"`
	Addresses []netip.Addr      `json:"addresses,omitempty"`
	Forwards  bool              `json:"forwards,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Bandwidth bitrate.Caps      `json:"bandwidth,omitzero"`
}

func (p Port) externalIDs() (map[string]string, error) {
	state, err := json.Marshal(portState{
		stateFormat, p.Interface, p.Netns, p.VPC, p.MAC.String(), p.Addresses, p.Forwards, p.Labels, p.Bandwidth,
	})
	if err != nil {
		return nil, fmt.Errorf("encode the port: %w", err)
	}
	return map[string]string{nameKey: p.Name, versionKey: p.Version, stateKey: string(state)}, nil
}

func ours(row vswitch.Port) bool { return row.ExternalIDs[stateKey] != "" }

func decodePort(row vswitch.Port) (Port, error) {
	var state portState
	if err := json.Unmarshal([]byte(row.ExternalIDs[stateKey]), &state); err != nil {
		return Port{}, fmt.Errorf("external_ids:%s: %w", stateKey, err)
	}
	if state.Format != stateFormat {
		return Port{}, fmt.Errorf("external_ids:%s has format %d, and this release reads format %d", stateKey, state.Format, stateFormat)
	}
	mac, err := net.ParseMAC(state.MAC)
	if err != nil {
		return Port{}, fmt.Errorf("external_ids:%s: %w", stateKey, err)
	}
	p := Port{
		Name: row.ExternalIDs[nameKey], Version: row.ExternalIDs[versionKey], Interface: state.Interface, Netns: state.Netns,
		VPC: state.VPC, MAC: mac, Addresses: state.Addresses, Forwards: state.Forwards, Labels: state.Labels, Bandwidth: state.Bandwidth,
	}
	return p, p.validate()
}
