package bpf

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/weftnet/weft/bpf/internal/object"
)

// Tracked is an entry of the kernel's conntrack.
type Tracked struct {
	// Table is the veth of the egress replica that has the entry, or 0 for the node.
	Table int
	// Port is the veth of the port whose Open vSwitch zone has it, if any.
	Port     int
	Protocol uint8
	// Source and Destination are those of its first packet. Responder is the source of its replies.
	Source, Destination netip.AddrPort
	Responder           netip.Addr
	Masqueraded         bool
	// Assured entries are those that the kernel does not evict when it is full.
	Assured bool
}

// ConntrackCrowded reports whether the programs have counted half of some pool since the last CountConntrack.
func (c *FlowCache) ConntrackCrowded() (crowded bool) {
	for _, r := range []Resource{Conntrack, MasqueradePorts} {
		c.ledgers.with(r, func(ledger *object.CacheLedger) { crowded = crowded || atomic.LoadUint32(&ledger.Crowded) != 0 })
	}
	return crowded
}

// CountConntrack tells the programs who holds conntrack's entries, of which each table has room for size. Until the first call
// nobody is refused, and 34 seconds after the last only new flows count. It is for one goroutine at a time.
func (c *FlowCache) CountConntrack(size int, walk func(visit func(Tracked)) error) error {
	c.ledgers.with(Conntrack, func(ledger *object.CacheLedger) {
		// When the table is full of what nobody is charged for, the kernel may still find room.
		atomic.StoreUint32(&ledger.LeastFree, uint32(size/16))
		atomic.StoreUint32(&ledger.Size, uint32(size))
	})
	entries, ports := c.ledgers.recount(Conntrack), c.ledgers.recount(MasqueradePorts)
	users, relays := c.users(), c.followRelays()
	pods := users.podsByAddress()
	err := walk(func(t Tracked) {
		who, known := relays.userOf(t)
		if !known {
			who, known = users.openerOf(t, pods)
		}
		if !known && users.ports[uint32(t.Port)].Tenant.Vpc == 0 {
			who, known = relays.outsiderOf(t)
		}
		if !known && t.Assured {
			// Anybody can make a pod hold the others, and the kernel evicts them.
			who = users.responderOf(t)
		}
		if known || t.Assured {
			entries.add(uint64(t.Table), who)
		}
		if t.Masqueraded {
			ports.add(portPool(uint32(t.Table), encodeAddress(t.Destination.Addr()), swapPort(t.Destination.Port()), t.Protocol), who)
		}
	})
	// After a failure too, or what has ended would stay counted.
	entries.commit()
	ports.commit()
	c.relayed = relays.now
	return err
}

// openerOf finds who sent an entry's first packet. A pod may forge its source, so all in its zone is its own but what it was sent.
func (u users) openerOf(t Tracked, pods map[object.CacheSenderKey]uint32) (_ user, known bool) {
	source := encodeAddress(t.Source.Addr())
	if port, ok := u.ports[uint32(t.Port)]; ok && port.Forwards == 0 {
		if own := port.Addresses[:]; slices.Contains(own, encodeAddress(t.Responder)) && !slices.Contains(own, source) {
			caller, isLocal := pods[object.CacheSenderKey{Vpc: uint64(port.Tenant.Vpc), Address: source}]
			// A next hop can forge the source, but cannot complete the exchange.
			if !isLocal || !t.Assured {
				return user{}, false
			}
			return u.ofPort(caller), true
		}
		return u.ofPort(port.Veth), true
	}
	if who, port := u.ofSender(uint32(max(t.Table, t.Port)), source); port != "" || t.Masqueraded {
		return who, true
	}
	return user{}, false
}

// podsByAddress gives the veths of the node's pods.
func (u users) podsByAddress() map[object.CacheSenderKey]uint32 {
	pods := map[object.CacheSenderKey]uint32{}
	for veth, port := range u.ports {
		for _, address := range port.Addresses {
			if port.Forwards == 0 {
				pods[object.CacheSenderKey{Vpc: uint64(port.Tenant.Vpc), Address: address}] = veth
			}
		}
	}
	return pods
}

// responderOf returns the pod that answers an entry, or nobody.
func (u users) responderOf(t Tracked) user {
	if port, ok := u.ports[uint32(t.Port)]; ok && port.Forwards == 0 {
		return u.ofPort(port.Veth)
	}
	if who, port := u.ofSender(uint32(max(t.Table, t.Port)), encodeAddress(t.Responder)); port != "" {
		return who
	}
	return user{}
}

// relays finds the clients of the connections that the node relays, or translates from outside. Conntrack outlasts
// their entries in the Services' map, so each count remembers them for the next.
type relays struct {
	table       *connectionTable
	sources     [2]object.CacheAddress
	before, now map[object.CacheTuple]user
}

func (c *FlowCache) followRelays() relays {
	var settings object.CacheServiceSettings
	if c.services == nil || c.objects.ServiceSettings.Lookup(uint32(0), &settings) != nil {
		return relays{}
	}
	return relays{c.services.table, settings.Node.Source, c.relayed, map[object.CacheTuple]user{}}
}

func (r relays) userOf(t Tracked) (_ user, relayed bool) {
	ipv6, source := bit[uint8](t.Source.Addr().Is6()), t.Source.Addr()
	if relay := decodeAddress(r.sources[ipv6]); r.table == nil || t.Table != 0 || source != relay && source != relay.Next() {
		return user{}, false
	}
	who, _ := r.follow(t)
	return who, true
}

// outsiderOf finds the client of a Service's connection that has kept its source.
func (r relays) outsiderOf(t Tracked) (_ user, known bool) {
	if r.table == nil || t.Table != 0 {
		return user{}, false
	}
	return r.follow(t)
}

func (r relays) follow(t Tracked) (who user, known bool) {
	reply := object.CacheTuple{
		Source: encodeAddress(t.Destination.Addr()), SourcePort: swapPort(t.Destination.Port()),
		Destination: encodeAddress(t.Source.Addr()), DestinationPort: swapPort(t.Source.Port()),
		Protocol: t.Protocol, Ipv6: bit[uint8](t.Source.Addr().Is6()),
	}
	who, known = r.before[reply]
	if c, found := r.table.find(object.CacheConnectionKey{Tuple: reply}); found && c.Translation.Role == roleReply {
		who, known = clientOf(c), true
	}
	if known {
		r.now[reply] = who
	}
	return who, known
}
