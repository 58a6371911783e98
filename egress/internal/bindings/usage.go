package bindings

import (
	"net/netip"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/conntrack"
)

// SourcePorts is how many connections one address can have to one port of one server. The kernel translates to ports from 1024 up.
const SourcePorts = 65536 - 1024

// Usage is how much one external address is used.
type Usage struct {
	// Open counts TCP connections and UDP flows, both ways.
	Open int
	// Ports counts the source ports that are taken towards Busiest, the server with the most. Connections that have just ended keep theirs.
	Ports   int
	Busiest netip.AddrPort
}

// Census counts a replica's bindings, copies included, by their external address.
func Census(ns netns.NsHandle, owners Owners) (map[netip.Addr]Usage, error) {
	if count, err := conntrack.Count(ns); count == 0 {
		return nil, err
	}
	type target struct {
		from     netip.Addr
		to       netip.AddrPort
		protocol uint8
	}
	usage, ports := map[netip.Addr]Usage{}, map[target]int{}
	err := conntrack.Each(ns, func(e conntrack.Entry) {
		addr, _, ok := owners.Of(e)
		if !ok {
			return
		}
		u := usage[addr]
		if e.Open() {
			u.Open++
		}
		if t := (target{addr, e.Reply.Source, e.Protocol}); addr == e.Reply.Destination.Addr() {
			ports[t]++
			if ports[t] > u.Ports {
				u.Ports, u.Busiest = ports[t], t.to
			}
		}
		usage[addr] = u
	})
	return usage, err
}
