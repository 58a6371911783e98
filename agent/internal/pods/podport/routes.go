package podport

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
)

// routeEntry is one element of the routes annotation.
type routeEntry struct {
	Destination string `json:"dst"`
	Gateway     string `json:"gw"`
}

// podRoutes returns a default route for each family, and the annotation's
// routes, which may replace those. On-link routes come first, since others may rely on them.
func podRoutes(record *network.Record, annotation string) ([]cniapi.Route, error) {
	entries, err := decodeRoutes(annotation)
	if err != nil {
		return nil, fmt.Errorf(`annotation %s: %w; write a list such as [{"dst": "192.168.0.0/24", "gw": "10.16.0.254"}]`,
			network.AnnotationRoutes, err)
	}
	var onLink, routed []cniapi.Route
	seen := map[netip.Prefix]bool{}
	for i, entry := range entries {
		route, err := entry.parse(record)
		if err == nil && seen[route.Destination] {
			err = fmt.Errorf("repeats the destination %s; remove one entry", route.Destination)
		}
		if err != nil {
			return nil, fmt.Errorf("annotation %s[%d]: %w", network.AnnotationRoutes, i, err)
		}
		seen[route.Destination] = true
		if route.Gateway.IsValid() {
			routed = append(routed, route)
		} else {
			onLink = append(onLink, route)
		}
	}
	for _, route := range routed {
		if !isOnLink(route.Gateway, record, onLink) {
			return nil, fmt.Errorf("annotation %s: gw %s is outside the pod's networks %v; give an address inside one",
				network.AnnotationRoutes, route.Gateway, record.Networks())
		}
	}
	for _, gateway := range record.Gateways {
		if !seen[ipnet.Default(gateway)] {
			routed = append(routed, cniapi.Route{Destination: ipnet.Default(gateway), Gateway: gateway})
		}
	}
	return append(onLink, routed...), nil
}

func decodeRoutes(annotation string) ([]routeEntry, error) {
	if strings.TrimSpace(annotation) == "" {
		return nil, nil
	}
	var entries []routeEntry
	err := manifest.DecodeJSON([]byte(annotation), "", &entries).Err()
	return entries, err
}

func (e routeEntry) parse(record *network.Record) (route cniapi.Route, err error) {
	if e.Gateway != "" {
		route.Gateway, err = network.ParseAddr(e.Gateway)
		if err != nil {
			return route, fmt.Errorf("gw: %w", err)
		}
		route.Destination = ipnet.Default(route.Gateway)
	}
	if e.Destination != "" {
		route.Destination, err = network.ParsePrefix(e.Destination)
		if err != nil {
			return route, fmt.Errorf("dst: %w", err)
		}
		route.Destination = route.Destination.Masked()
	}
	switch destination := route.Destination.Addr(); {
	case !destination.IsValid():
		return route, errors.New("is empty; give dst, gw or both")
	case route.Gateway.IsValid() && route.Gateway.Is4() != destination.Is4():
		return route, fmt.Errorf("gw %s is not in the family of %s; give one that is", route.Gateway, route.Destination)
	case !ipnet.FirstOfFamily(record.Addrs(), destination).IsValid():
		return route, fmt.Errorf("the pod has no address in the family of %s; remove the entry", route.Destination)
	}
	return route, nil
}

func isOnLink(gateway netip.Addr, record *network.Record, onLink []cniapi.Route) bool {
	return gateway.Is6() && gateway.IsLinkLocalUnicast() ||
		slices.ContainsFunc(record.Addresses, func(p netip.Prefix) bool { return p.Contains(gateway) }) ||
		slices.ContainsFunc(onLink, func(r cniapi.Route) bool { return r.Destination.Contains(gateway) })
}

// serviceRoutes serves a Subnet that holds the start of the Service range, where DNS and the API server are. The pod
// would look for those on its link, so the overlap goes to the gateway, which turns packets for real neighbours round.
func serviceRoutes(record *network.Record, serviceCIDR []netip.Prefix, others []cniapi.Route) (routes []cniapi.Route) {
	for _, subnet := range record.Networks() {
		services, _ := network.OfFamily(serviceCIDR, subnet.Addr())
		gateway := ipnet.FirstOfFamily(record.Gateways, subnet.Addr())
		if !subnet.Contains(services.Addr()) || !gateway.IsValid() {
			continue
		}
		routes = append(routes, cniapi.Route{Destination: ipnet.Host(gateway)})
		// Two halves outrank the link's own route even where the overlap is the whole Subnet.
		overlap := netip.PrefixFrom(services.Addr(), max(services.Bits(), subnet.Bits()))
		for _, end := range []netip.Addr{overlap.Addr(), netipx.PrefixLastIP(overlap)} {
			routes = append(routes, cniapi.Route{Destination: netip.PrefixFrom(end, overlap.Bits()+1).Masked(), Gateway: gateway})
		}
	}
	return slices.DeleteFunc(routes, func(r cniapi.Route) bool {
		taken := slices.ContainsFunc(others, func(other cniapi.Route) bool { return other.Destination == r.Destination })
		return taken || !r.Destination.IsValid()
	})
}
