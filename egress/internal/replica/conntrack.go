package replica

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
)

// staleFlows matches connections whose translation is not the one that they would get now, whichever replica holds their address.
type staleFlows struct {
	routed       *netipx.IPSet
	egressIPs    []netip.Addr
	translations []plan.Translation
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	source, translated := ipnet.Addr(flow.Forward.SrcIP), ipnet.Addr(flow.Reverse.DstIP)
	for _, t := range s.translations {
		if t.Source.Contains(source) {
			return translated != t.To
		}
	}
	if source == translated {
		return !s.routed.Contains(source) && !s.routed.Contains(ipnet.Addr(flow.Forward.DstIP))
	}
	return s.routed.Contains(source) || !slices.Contains(s.egressIPs, translated)
}

// forgetStaleFlows lets the next packet of each such connection be translated afresh.
func (s *namespace) forgetStaleFlows(p *plan.Plan) error {
	var routed netipx.IPSetBuilder
	for _, prefix := range p.Routed {
		routed.AddPrefix(prefix)
	}
	filter := staleFlows{translations: p.Translations}
	var err error
	filter.routed, err = routed.IPSet()
	if err != nil {
		return err
	}
	for _, egressIP := range p.EgressIPs {
		filter.egressIPs = append(filter.egressIPs, egressIP.External...)
	}
	handle, err := openHandle(s.ns, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer handle.Close()
	_, err4 := handle.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, filter)
	_, err6 := handle.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET6, filter)
	if err := errors.Join(err4, err6); err != nil {
		return fmt.Errorf("forget stale connections: %w", err)
	}
	return nil
}
