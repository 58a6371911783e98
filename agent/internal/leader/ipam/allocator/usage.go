package allocator

import (
	"cmp"
	"math/big"
	"strings"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/network"
)

// maxRangesShown keeps a status small when a Subnet is fragmented.
const maxRangesShown = 128

// Usage describes one family of a Subnet or a Pool. Counts are floats because an IPv6 network's overflows any integer.
type Usage struct {
	Used, Free             float64
	UsedRanges, FreeRanges string
}

// Held returns the addresses in use in a Subnet.
func (a *Allocator) Held(subnet string) *netipx.IPSet {
	var set netipx.IPSetBuilder
	for addr := range a.subnet(subnet).addrs {
		set.Add(addr)
	}
	return network.Build(&set)
}

// Count describes a Subnet, or one of its pools if pool is not nil. held is nil if no address is in use.
func Count(s *network.Subnet, pool *network.Pool, held *netipx.IPSet) (v4, v6 Usage) {
	held = cmp.Or(held, &netipx.IPSet{})
	for _, r := range s.Ranges {
		var used, free netipx.IPSetBuilder
		used.AddRange(r.Hosts())
		used.Intersect(held)
		free.AddRange(r.Hosts())
		free.RemoveSet(held)
		free.RemoveSet(s.Excluded)
		if pool != nil {
			used.Intersect(pool.Addresses)
			free.Intersect(pool.Addresses)
		}
		usage := &v6
		if r.Gateway.Is4() {
			usage = &v4
		}
		usage.Used, usage.UsedRanges = describe(network.Build(&used))
		usage.Free, usage.FreeRanges = describe(network.Build(&free))
	}
	return v4, v6
}

func describe(set *netipx.IPSet) (count float64, ranges string) {
	var total big.Int
	var shown []string
	for i, r := range set.Ranges() {
		total.Add(&total, new(big.Int).SetBytes(r.To().AsSlice()))
		total.Sub(&total, new(big.Int).SetBytes(r.From().AsSlice()))
		total.Add(&total, big.NewInt(1))
		switch {
		case i > maxRangesShown:
		case i == maxRangesShown:
			shown = append(shown, "...")
		case r.From() == r.To():
			shown = append(shown, r.From().String())
		default:
			shown = append(shown, r.String())
		}
	}
	count, _ = total.Float64()
	return count, strings.Join(shown, ",")
}
