package northbound

import "strconv"

// A router's policies are in chains. A packet starts in the main one, which has no name and decides only whether it
// may pass. No policy there chooses a way, so none that Weft generates can take a packet past a user's drop.
//
//	main ---+----------------+--> routing --> fallback --> exits
//	        +--> inside -----+
//	        +--> gateways ---+
const (
	// ChainInside takes the place of the main chain for the VPC's own networks, without the drops that spare them.
	ChainInside = "inside"
	// ChainGateways does the same for what an egress gateway captures.
	ChainGateways = "gateways"
	// ChainRouting ranks the users' reroutes and allows among the generated policies.
	ChainRouting = "routing"
	// ChainFallback completes the routes: it has the source routes, and then what leads to a NAT gateway or a port with no route.
	ChainFallback = "fallback"
	// ChainExits is only in the default VPC. It has the ways out through nodes, for packets with no route.
	ChainExits = "exits"
)

// ActionJump goes on in another chain.
const ActionJump = "jump"

// Priorities in the main chain, above all of the users'.
const (
	// PriorityForeignSource drops what comes in by a port from which its source cannot be.
	PriorityForeignSource = 32767 - iota
	PriorityProbes
	PriorityToInside
	PriorityToGateways
)

// Jump returns a policy that goes on in a chain. OVN ignores it unless that chain has a policy.
func Jump(priority int, match, chain string) Policy {
	return Policy{Priority: priority, Match: match, Action: ActionJump, JumpChain: &chain}
}

// AddToChain is AddPolicy for any chain. The chain is part of the key, so a release that
// does not know chains replaces the row, where it would otherwise leave it out of reach.
func (u *Unit) AddToChain(router, chain string, row Policy) {
	if chain == "" {
		u.AddPolicy(router, row)
		return
	}
	row.Chain = &chain
	addChild(u, RouterHasPolicy, router, Digest(u.Object.String(), router, strconv.Itoa(row.Priority), row.Match, chain), row)
}

// AddRouting adds a generated policy, which sees only what the users' drops let pass.
func (u *Unit) AddRouting(router string, row Policy) { u.AddToChain(router, ChainRouting, row) }

// AddFallback adds a generated policy that sees only what no reroute has taken.
func (u *Unit) AddFallback(router string, row Policy) { u.AddToChain(router, ChainFallback, row) }

// AddExit adds a policy of the default VPC that sees only what no route and no NAT rule has taken.
func (u *Unit) AddExit(router string, row Policy) { u.AddToChain(router, ChainExits, row) }
