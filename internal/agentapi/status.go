package agentapi

import (
	"context"
	"net/netip"
	"time"
)

// Status is one agent's view of itself. Fields that it does not know yet are left out.
type Status struct {
	Node    string    `json:"node"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// Ready is true when every check that is not advisory passes.
	Ready  bool    `json:"ready"`
	Checks []Check `json:"checks"`
	// Leader is the node whose agent holds the cluster's lease.
	Leader        string         `json:"leader,omitempty"`
	Datapath      string         `json:"datapath,omitempty"`
	FastPath      string         `json:"fastPath,omitempty"`
	PodMTU        int            `json:"podMTU,omitempty"`
	Services      string         `json:"services"`
	JoinAddresses []netip.Prefix `json:"joinAddresses,omitempty"`
}

// Check is the health of one part of the agent.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Advisory checks do not count towards readiness.
	Advisory bool   `json:"advisory,omitempty"`
	Message  string `json:"message,omitempty"`
}

// Status returns the agent's state. It works even when the agent cannot reach the API server.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return Get[Status](ctx, c, "/v1/status")
}
