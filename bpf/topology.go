package bpf

import (
	"errors"
	"fmt"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
)

// Place is a port's position in OVN, by tunnel keys.
type Place struct{ Switch, Port uint32 }

// Path leads from one logical switch to another, by tunnel keys.
type Path struct{ From, To uint32 }

// Topology is what may be cached.
type Topology struct {
	// Places is by the veth's ifindex. Nothing is cached for a port that it leaves out.
	Places map[int]Place
	// Routers counts the routers on each path between switches that a cached flow may take.
	Routers map[Path]int
}

// SetTopology replaces the topology. It voids the flows of each port that
// moved, and of each whose switch is stale. After an error, paths may be
// missing, and their flows stay on the slow path.
func (c *FlowCache) SetTopology(t Topology, stale func(logicalSwitch uint32) bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Paths change first, so that nothing of the new generation is learned over an old one.
	err := errors.Join(c.setRouters(t.Routers), c.nextGeneration())
	for veth, p := range c.ports {
		place := t.Places[int(veth)]
		if place != (Place{p.LogicalSwitch, p.LogicalPort}) || stale(place.Switch) {
			p.LogicalSwitch, p.LogicalPort = place.Switch, place.Port
			err = errors.Join(err, c.writePort(p))
		}
	}
	return err
}

func (c *FlowCache) setRouters(want map[Path]int) error {
	for pair := range c.routers {
		if _, ok := want[Path{pair.From, pair.To}]; !ok {
			if err := pinned.Drop(c.objects.Routers, pair); err != nil {
				return fmt.Errorf("remove a path between switches: %w", err)
			}
			delete(c.routers, pair)
		}
	}
	for path, routers := range want {
		pair := object.CacheSwitchPair{From: path.From, To: path.To}
		if have, ok := c.routers[pair]; !ok || have != uint32(routers) {
			if err := c.objects.Routers.Put(&pair, uint32(routers)); err != nil {
				return fmt.Errorf("record %d paths between switches, of at most %d: %w", len(want), c.objects.Routers.MaxEntries(), err)
			}
			c.routers[pair] = uint32(routers)
		}
	}
	return nil
}
