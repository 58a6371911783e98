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
	routed *netipx.IPSet
	// egressIPs serve the sources that no rule covers.
	egressIPs    []netip.Addr
	translations []plan.Translation
	entrances    plan.Entrances
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	sent := flow.Forward
	called := plan.Entrance{Public: ipnet.Addr(sent.DstIP), Protocol: plan.Protocol(sent.Protocol), Port: sent.DstPort}
	target := ipnet.Addr(flow.Reverse.SrcIP)
	if forwards := s.entrances.Taking(called); forwards != nil || target != called.Public {
		return !slices.ContainsFunc(forwards, func(f plan.Forward) bool {
			return f.To == target && (f.ToPort == flow.Reverse.SrcPort || f.Protocol == 0 && called.Port == flow.Reverse.SrcPort)
		})
	}
	source, translated := ipnet.Addr(sent.SrcIP), ipnet.Addr(flow.Reverse.DstIP)
	for _, t := range s.translations {
		if t.Source.Contains(source) {
			return translated != t.To
		}
	}
	if source == translated {
		return !s.routed.Contains(source) && !s.routed.Contains(called.Public)
	}
	return s.routed.Contains(source) || !slices.Contains(s.egressIPs, translated)
}

// forgetStaleFlows lets the next packet of each such connection be translated afresh.
func (s *namespace) forgetStaleFlows(p *plan.Plan) error {
	var routed netipx.IPSetBuilder
	for _, prefix := range p.Routed {
		routed.AddPrefix(prefix)
	}
	filter := staleFlows{translations: p.Translations, entrances: plan.ByEntrance(p.Forwards)}
	var err error
	filter.routed, err = routed.IPSet()
	if err != nil {
		return err
	}
	for _, egressIP := range p.EgressIPs {
		if !p.RulesOnly {
			filter.egressIPs = append(filter.egressIPs, egressIP.External...)
		}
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
