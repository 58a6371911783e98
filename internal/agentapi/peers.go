package agentapi

import (
	"context"
	"net/netip"
	"time"
)

// BGP is the state of a node's BGP speaker.
type BGP struct {
	Sessions []BGPSession `json:"sessions"`
	// Problems say what is not announced, and why.
	Problems []string `json:"problems"`
}

// BGPSession is the session with one neighbour.
type BGPSession struct {
	Neighbour netip.Addr `json:"neighbour"`
	Local     netip.Addr `json:"local,omitzero"`
	LocalASN  uint32     `json:"localASN"`
	PeerASN   uint32     `json:"peerASN"`
	// State is one of RFC 4271's, such as Established.
	State string `json:"state"`
	// Since is when the session was last established or lost.
	Since time.Time `json:"since"`
	// BFD is the state of the BFD session that guards it, if one does.
	BFD string `json:"bfd,omitempty"`
	// Fault says why the session is not established, if that is known.
	Fault  string     `json:"fault,omitempty"`
	Routes []BGPRoute `json:"routes"`
}

// BGPRoute is a route that is announced while its session is established.
type BGPRoute struct {
	Prefix  netip.Prefix `json:"prefix"`
	NextHop netip.Addr   `json:"nextHop"`
	// Owner is the object that asks for it.
	Owner string `json:"owner"`
}

// BGP returns the node's BGP sessions and routes.
func (c *Client) BGP(ctx context.Context) (BGP, error) { return Get[BGP](ctx, c, "/v1/bgp") }

// BFDSession is one BFD session.
type BFDSession struct {
	// Owner is the feature or object that the session serves.
	Owner     string     `json:"owner"`
	Peer      netip.Addr `json:"peer"`
	Local     netip.Addr `json:"local,omitzero"`
	Interface string     `json:"interface,omitempty"`
	Multihop  bool       `json:"multihop"`
	// State and RemoteState are AdminDown, Down, Init or Up.
	State       string    `json:"state"`
	RemoteState string    `json:"remoteState"`
	Since       time.Time `json:"since"`
	// Reason explains a State other than Up.
	Reason           string `json:"reason,omitempty"`
	IntervalMillis   int64  `json:"intervalMs"`
	DetectionMillis  int64  `json:"detectionMs"`
	Downs            uint64 `json:"downs"`
	PacketsSent      uint64 `json:"packetsSent"`
	PacketsReceived  uint64 `json:"packetsReceived"`
	PacketsDiscarded uint64 `json:"packetsDiscarded"`
}

// BFD returns the node's BFD sessions.
func (c *Client) BFD(ctx context.Context) ([]BFDSession, error) {
	return Get[[]BFDSession](ctx, c, "/v1/bfd")
}
