// Package controlplane is what a feature sees of the elected leader: a Term with its
// caches and its queue of writes, and each Pass of the control loop.
//
// It reads and writes the API server. Only the loop itself writes to OVN.
package controlplane

import (
	"context"
	"iter"
	"net/netip"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// StartFeature starts a Feature for one term, which ends with ctx. It returns
// only once its own caches have synced: what it does not ask for is deleted.
type StartFeature func(ctx context.Context, term *Term) (Feature, error)

// Feature adds addresses and rows of its own. Each pass calls its methods in
// order, from one goroutine. They must not block; writes go through Term.Write.
type Feature interface {
	// Claims returns every address that the Feature needs. Earlier claims that are missing are released.
	Claims(pass *Pass) []Claim
	// Translate returns all of its rows, which are committed with the pods' ports.
	Translate(pass *Pass) []*northbound.Unit
	// Report follows the transaction, whose error is applyErr.
	Report(pass *Pass, applyErr error)
}

// Claim asks for one address in each family of a Subnet. It gets an IP object but no port.
type Claim struct {
	// Name is that of the IP object. With no dot in it, it cannot be a pod's.
	Name   string
	Subnet string
	// Node, if set, is the node whose agent sees the Record.
	Node string
	// Choices, if any, are the only acceptable addresses. They may be excluded ones.
	Choices [][]netip.Addr
	// Pool, if set, names the IPPool to draw from.
	Pool string
	// Inherited puts the Claim ahead of all others: Kube-OVN had given it these Choices.
	Inherited bool
	// Keep leaves a refused Claim the addresses that it has in Subnet. It then has both a Record and a Refusal.
	Keep bool
}

// Pass is what a Feature sees of one run of the control loop.
type Pass struct {
	// Model is the same pointer for as long as nothing in it changes.
	Model *network.Model
	// Conflicts is set for Report: rows left out because another owner has their names.
	Conflicts problem.List
	// Problems takes what Translate finds wrong with a Vpc or a Subnet, for its conditions.
	Problems problem.List
	// ActiveGateways takes the node that each centralized Subnet leaves through, for its status.
	ActiveGateways map[string]string
	Addresses
}

// Addresses are the allocations that the leader has stored.
type Addresses interface {
	// Record returns the allocation of that name, or nil. It is the same pointer until it changes.
	Record(name string) *network.Record
	// Records yields every allocation, in no order.
	Records() iter.Seq[*network.Record]
	// RecordsVersion changes whenever any Record does.
	RecordsVersion() int
	// Refusal returns why the Claim of that name was not met, or nil.
	Refusal(claim string) error
}
