package upstream

import (
	"bytes"
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const (
	// maxDraws is how often the algorithm is asked before the members are searched for one that will do.
	maxDraws = 12
	// minWarmth is the share of its traffic that an endpoint gets at the beginning of slow start.
	minWarmth = 0.1
)

type roundRobin struct{ turn atomic.Uint64 }

func (r *roundRobin) counter() *atomic.Uint64 { return &r.turn }

// choice is what one request brings to picking an endpoint.
type choice struct {
	req       *message.Request
	hash      uint64
	setCookie string  // for a hash cookie that was minted
	tried     []int32 // members that have failed it
}

func (b *backend) newChoice(req *message.Request) choice {
	c := choice{req: req, hash: req.Hash}
	if b.maglev != nil && c.hash == 0 {
		c.hash, c.setCookie = hashRequest(&b.traffic.Balancer.Hash, req)
		if c.hash == 0 {
			c.hash = rand.Uint64()
			if loggedIn(req.Conn) {
				c.hash = loginHash(req.Conn)
			}
		}
	}
	return c
}

// pick returns the index of a member, or -1.
func (b *backend) pick(c *choice) int32 {
	if len(b.cluster.serving) == 0 {
		return -1
	}
	if index, ok := b.requested(c); ok {
		return index
	}
	from := b.candidates()
	var ignoreHealth, checkedPanic bool
	for draw := range maxDraws {
		index := b.draw(from, c.hash, draw)
		if !ignoreHealth && !b.healthy(index) {
			if !checkedPanic {
				ignoreHealth = b.panicking()
				checkedPanic = true
			}
			if !ignoreHealth {
				continue
			}
		}
		if !slices.Contains(c.tried, index) && (len(from) == 1 || b.warmEnough(index)) {
			return index
		}
	}
	return b.search(c, ignoreHealth)
}

// requested returns the member that an override header or a session asks for.
func (b *backend) requested(c *choice) (int32, bool) {
	usable := func(index int32) bool { return b.healthy(index) && !slices.Contains(c.tried, index) }
	for address := range overrides(&b.traffic.Balancer, c.req) {
		if index, ok := b.cluster.byAddress()[address]; ok && usable(index) {
			return index, true
		}
	}
	if c.req.Pin != 0 {
		index, ok := b.cluster.byPin()[c.req.Pin]
		return index, ok && usable(index)
	}
	if loggedIn(c.req.Conn) && b.maglev == nil {
		index := b.searchFrom(loginHash(c.req.Conn), c, b.healthy)
		return index, index >= 0
	}
	return 0, false
}

// overrides yields the addresses in req's override headers.
func overrides(balancer *table.Balancer, req *message.Request) iter.Seq[netip.AddrPort] {
	return func(yield func(netip.AddrPort) bool) {
		for _, name := range balancer.OverrideHeaders {
			list, _ := req.Header.Joined(name)
			for item := range bytes.SplitSeq(list, []byte(",")) {
				if address, err := netip.ParseAddrPort(string(bytes.TrimSpace(item))); err == nil && !yield(address) {
					return
				}
			}
		}
	}
}

func (b *backend) draw(from []int32, hash uint64, draw int) int32 {
	if len(from) == 1 {
		return from[0]
	}
	switch b.traffic.Balancer.Algorithm {
	case table.RoundRobin:
		return from[(b.turn.Add(1)-1)%uint64(len(from))]
	case table.Random:
		return from[rand.IntN(len(from))]
	case table.LeastUtilized:
		return b.weights.draw(netio.Now())
	case table.Maglev:
		return b.maglev[(hash+uint64(draw)*goldenStride)%uint64(len(b.maglev))]
	}
	i := rand.IntN(len(from))
	one := from[i]
	other := from[(i+1+rand.IntN(len(from)-1))%len(from)]
	if b.cluster.members[other].host.active.Load() < b.cluster.members[one].host.active.Load() {
		return other
	}
	return one
}

// search returns any usable member, and one not yet tried if it can.
func (b *backend) search(c *choice, ignoreHealth bool) int32 {
	return b.searchAmong(c, func(index int32) bool { return ignoreHealth || b.healthy(index) })
}

func (b *backend) searchAmong(c *choice, usable func(index int32) bool) int32 {
	if b.maglev == nil {
		return b.searchFrom(rand.Uint64(), c, usable)
	}
	return b.searchFrom(c.hash, c, usable)
}

func (b *backend) searchFrom(start uint64, c *choice, usable func(index int32) bool) int32 {
	serving := b.cluster.serving
	start %= uint64(len(serving))
	fallback := int32(-1)
	for i := range serving {
		index := serving[(int(start)+i)%len(serving)]
		if !usable(index) {
			continue
		}
		if !slices.Contains(c.tried, index) {
			return index
		}
		fallback = index
	}
	return fallback
}

func (b *backend) healthy(index int32) bool { return b.health == nil || b.health.Healthy(int(index)) }

func (b *backend) countHealthy(members []int32) (n int) {
	if b.health == nil {
		return len(members)
	}
	for _, index := range members {
		if b.healthy(index) {
			n++
		}
	}
	return n
}

// panicking reports whether so few members are healthy that loading only those would bring them down too.
func (b *backend) panicking() bool {
	return belowPanicThreshold(b.traffic, b.countHealthy(b.cluster.serving), len(b.cluster.serving))
}

func belowPanicThreshold(traffic *table.Traffic, healthy, all int) bool {
	return healthy*100 < traffic.PanicThreshold*all
}

func (b *backend) warmEnough(index int32) bool {
	window := b.traffic.Balancer.SlowStart
	if window <= 0 || b.maglev != nil {
		return true
	}
	age := netio.Now().Sub(b.cluster.members[index].host.firstSeen)
	return age >= window || rand.Float64() < max(float64(age)/float64(window), minWarmth)
}

// candidates returns the members in the zones that this request should go to.
func (b *backend) candidates() []int32 {
	c, zone := b.cluster, b.traffic.Balancer.Zone
	if zone == nil || b.maglev != nil || b.weights != nil {
		return c.serving
	}
	spansZones := len(c.local) > 0 && len(c.remote) > 0
	if !spansZones || len(c.serving) < zone.MinEndpoints || rand.IntN(100) >= zone.Percent {
		return c.serving
	}
	local, remote := b.countHealthy(c.local), b.countHealthy(c.remote)
	switch {
	case local == 0:
		return c.serving
	case zone.Force && local >= zone.MinLocalEndpoints:
		return c.local
	case rand.IntN(local+remote) < local*c.zones: // assumes that every zone has as many clients
		return c.local
	}
	return c.remote
}
