// Package firewall lets Weft's traffic through a node's own firewall.
//
// A packet must pass every chain on its hook, so an accept in a table of Weft's
// would not undo another table's drop. The rules therefore go into each input or
// forward chain that denies by default, as late as they can: behind the
// administrator's rules, and ahead of the policy or the closing drop.
//
// It touches nftables, runs the node's iptables-legacy programs, and calls firewalld over D-Bus.
package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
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
	synced           state
	syncedGeneration uint32
}

// state is what a node's firewall must admit.
type state struct {
	pods  []netip.Prefix
	ports []Port
}

func (s state) equal(other state) bool {
	return slices.Equal(s.pods, other.pods) && slices.Equal(s.ports, other.ports)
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
	k.Wake()
}

// Wake fires Changed.
func (k *Keeper) Wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// Changed fires when Sync has work to do.
func (k *Keeper) Changed() <-chan struct{} { return k.changed }

// Sync writes the rules that are missing, outdated or misplaced. pods are the ranges
// that lie behind the node's gateway. It must not be called concurrently.
func (k *Keeper) Sync(ctx context.Context, pods []netip.Prefix) error {
	k.mu.Lock()
	ports := sortedSet(slices.Concat(slices.Collect(maps.Values(k.ports))...))
	k.mu.Unlock()
	legacy, err := legacyChains(ctx, k.ns)
	return errors.Join(err, openAll(legacy, ports), k.syncNftables(ctx, state{pods, ports}))
}

func (k *Keeper) syncNftables(ctx context.Context, want state) error {
	ruleset, err := dialRuleset(k.ns)
	if err != nil {
		return err
	}
	defer ruleset.Close()
	generation, err := ruleset.generation()
	if err != nil || generation == k.syncedGeneration && want.equal(k.synced) {
		return err
	}
	chains, err := ruleset.chains()
	if slices.ContainsFunc(chains, chain.needsFirewalld) {
		err = withFirewalld(ctx, func(f firewalld) error { return f.open(want) })
	}
	if err := errors.Join(err, openAll(slices.DeleteFunc(chains, chain.needsFirewalld), want.ports)); err != nil {
		return err
	}
	k.synced, k.syncedGeneration = want, generation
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
	err = eachChain(ctx, ns, func(c chain) error {
		if c.hook != forward {
			return nil
		}
		remedy, err := c.remedy(ctx, agentRuns)
		if remedy != "" {
			const problem = "it drops forwarded packets by default, so pods reach nothing outside and node ports do not work"
			blocks = append(blocks, Block{c.String(), problem, remedy})
		}
		return err
	})
	return blocks, err
}

// remedy is empty for a chain that lets Weft's packets through, or will.
func (c chain) remedy(ctx context.Context, agentRuns bool) (string, error) {
	var open bool
	if c.needsFirewalld() {
		err := withFirewalld(ctx, func(f firewalld) (err error) {
			open, err = f.isOpen()
			return err
		})
		if err != nil {
			const unlock = "set NftablesTableOwner=no in /etc/firewalld/firewalld.conf and restart firewalld"
			return fmt.Sprintf("%s, since Weft cannot %v", unlock, err), nil
		}
	} else {
		found, err := c.read()
		if err != nil {
			return "", err
		}
		open = !found.denies || found.holds(c.wanted(nil))
		if !open && c.locked {
			return lockedRemedy, nil
		}
	}
	if open || !agentRuns {
		return "", nil
	}
	return "see the check 'host firewall' of 'weft status', and stop whatever removes Weft's rules", nil
}

// Opened names the chains, and any firewalld, that hold rules of Weft's.
func Opened(ctx context.Context, ns netns.NsHandle) (names []string, err error) {
	err = eachChain(ctx, ns, func(c chain) error {
		found, err := c.read()
		if len(found.own) > 0 {
			names = append(names, c.String())
		}
		if c.needsFirewalld() && c.hook == forward {
			err = errors.Join(err, withFirewalld(ctx, func(f firewalld) error {
				has, err := f.hasPolicies()
				if has {
					names = append(names, firewalldName)
				}
				return err
			}))
		}
		return err
	})
	return names, err
}

// Remove takes Weft's rules out of something that Opened has named.
func Remove(ctx context.Context, ns netns.NsHandle, name string) error {
	if name == firewalldName {
		return withFirewalld(ctx, firewalld.remove)
	}
	return eachChain(ctx, ns, func(c chain) error {
		if c.String() != name {
			return nil
		}
		found, err := c.read()
		if err == nil {
			err = c.table.replace(c.name, found, nil)
		}
		if err != nil {
			return fmt.Errorf("remove Weft's rules from %s: %w", c, err)
		}
		return nil
	})
}
