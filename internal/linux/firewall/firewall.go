// Package firewall lets Weft's traffic through a node's own firewall.
//
// A packet must pass every chain on its hook, so an accept in a table of Weft's
// would not undo another table's drop. The rules therefore go into each input or
// forward chain that denies by default, as late as they can: behind the
// administrator's rules, and ahead of the policy or the closing drop.
package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/vishvananda/netns"
)

// Keeper keeps one node's firewall open. The rules stay when the agent stops.
type Keeper struct {
	ns      netns.NsHandle
	changed chan struct{}

	mu    sync.Mutex
	ports map[string][]Port // by owner

	// synced is what the last Sync found in order, which spares the next from reading nftables.
	synced struct {
		generation uint32
		ports      []Port
	}
}

// NewKeeper returns the Keeper of the node whose namespace is ns; netns.None() is the process's own.
func NewKeeper(ns netns.NsHandle) *Keeper {
	return &Keeper{ns: ns, changed: make(chan struct{}, 1), ports: map[string][]Port{}}
}

// SetPorts replaces the node's ports that one owner needs open. It may be called at any time.
func (k *Keeper) SetPorts(owner string, ports []Port) {
	ports = sortedSet(ports)
	k.mu.Lock()
	defer k.mu.Unlock()
	if slices.Equal(k.ports[owner], ports) {
		return
	}
	k.ports[owner] = ports
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// Changed fires when Sync has other ports to open.
func (k *Keeper) Changed() <-chan struct{} { return k.changed }

// Sync writes the rules that are missing, outdated or misplaced. It must not be called concurrently.
func (k *Keeper) Sync(ctx context.Context) error {
	k.mu.Lock()
	ports := sortedSet(slices.Concat(slices.Collect(maps.Values(k.ports))...))
	k.mu.Unlock()
	legacy, err := legacyChains(ctx, k.ns)
	return errors.Join(err, openAll(legacy, ports), k.syncNftables(ports))
}

func (k *Keeper) syncNftables(ports []Port) error {
	ruleset, err := dialRuleset(k.ns)
	if err != nil {
		return err
	}
	defer ruleset.Close()
	generation, err := ruleset.generation()
	if err != nil || generation == k.synced.generation && slices.Equal(ports, k.synced.ports) {
		return err
	}
	chains, err := ruleset.chains()
	if err := errors.Join(err, openAll(chains, ports)); err != nil {
		return err
	}
	k.synced.generation, k.synced.ports = generation, ports
	return nil
}

func openAll(chains []chain, ports []Port) (err error) {
	for _, c := range chains {
		err = errors.Join(err, c.open(ports))
	}
	return err
}

// eachChain visits the input and forward chains of nftables and of iptables-legacy.
func eachChain(ctx context.Context, ns netns.NsHandle, visit func(chain) error) error {
	ruleset, err := dialRuleset(ns)
	if err != nil {
		return err
	}
	defer ruleset.Close()
	chains, nftErr := ruleset.chains()
	legacy, legacyErr := legacyChains(ctx, ns)
	err = errors.Join(nftErr, legacyErr)
	for _, c := range slices.Concat(chains, legacy) {
		err = errors.Join(err, visit(c))
	}
	return err
}

// Block is a chain that stops what Weft forwards.
type Block struct{ Chain, Problem, Remedy string }

// Blocks returns the forward chains that deny by default and lack Weft's rules. Where
// no agent runs yet, it returns only those that an agent could not open. It changes nothing.
func Blocks(ctx context.Context, ns netns.NsHandle, agentRuns bool) (blocks []Block, err error) {
	const problem = "it drops forwarded packets by default, so pods reach nothing outside and node ports do not work"
	err = eachChain(ctx, ns, func(c chain) error {
		if c.hook != forward {
			return nil
		}
		found, err := c.survey()
		switch {
		case err != nil || !found.denies || found.holds(c.wanted(nil)):
		case c.locked:
			blocks = append(blocks, Block{c.String(), problem + ", and only its owner may change it", lockedRemedy})
		case agentRuns:
			blocks = append(blocks, Block{c.String(), problem, "see the check 'host firewall' of 'weft status', and stop whatever removes Weft's rules from it"})
		}
		return err
	})
	return blocks, err
}

// Opened names the chains that hold rules of Weft's.
func Opened(ctx context.Context, ns netns.NsHandle) (names []string, err error) {
	err = eachChain(ctx, ns, func(c chain) error {
		found, err := c.survey()
		if len(found.own) > 0 {
			names = append(names, c.String())
		}
		return err
	})
	return names, err
}

// Remove takes Weft's rules out of a chain that Opened has named.
func Remove(ctx context.Context, ns netns.NsHandle, name string) error {
	return eachChain(ctx, ns, func(c chain) error {
		if c.String() != name {
			return nil
		}
		found, err := c.survey()
		if err == nil {
			err = c.table.replace(c.name, found, nil)
		}
		if err != nil {
			return fmt.Errorf("remove Weft's rules from %s: %w", c, err)
		}
		return nil
	})
}
