package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
)

// commentPrefix marks the rules that are Weft's to change. The rest of a comment identifies the rule.
const commentPrefix = "weftnet.io: "

// Port is one of the node's own that serves a Service or a Gateway.
type Port struct {
	// Protocol is TCP or UDP.
	Protocol corev1.Protocol
	Number   uint16
	// Addr is unset for all of the node's addresses.
	Addr netip.Addr
	// Endpoint marks a Service's endpoint. It admits only the default VPC's pods, and what eBPF has translated.
	Endpoint bool
}

func sortedSet(ports []Port) []Port {
	return slices.Compact(slices.SortedFunc(slices.Values(ports), func(a, b Port) int {
		return cmp.Compare(a.opening().comment(), b.opening().comment())
	}))
}

// opening is a rule that accepts. Its unset fields match anything.
type opening struct {
	in, out     string
	destination netip.Addr
	protocol    string
	port        uint16
}

func (p Port) opening() opening {
	o := opening{destination: p.Addr, protocol: strings.ToLower(string(p.Protocol)), port: p.Number}
	if p.Endpoint {
		o.in = network.JoinInterface
	}
	return o
}

func (o opening) comment() string {
	var parts []string
	if o.in != "" {
		parts = append(parts, "from "+o.in)
	}
	if o.out != "" {
		parts = append(parts, "to "+o.out)
	}
	if o.destination.IsValid() {
		parts = append(parts, "to "+o.destination.String())
	}
	if o.protocol != "" {
		parts = append(parts, fmt.Sprint(o.protocol, " ", o.port))
	}
	return commentPrefix + strings.Join(parts, " ")
}

// wanted returns the rules that the chain needs. Only packets of Services, which eBPF has translated, arrive on the Service interface.
func (c chain) wanted(ports []Port) []opening {
	if c.hook == forward {
		return []opening{
			{in: network.JoinInterface}, {out: network.JoinInterface}, {in: network.ServiceInterface}, {out: network.ServiceInterface},
		}
	}
	var openings []opening
	for _, p := range ports {
		if p.Addr.Is4() && !c.ipv4 || p.Addr.Is6() && !c.ipv6 {
			continue
		}
		o := p.opening()
		openings = append(openings, o)
		if p.Endpoint {
			o.in = network.ServiceInterface
			openings = append(openings, o)
		}
	}
	return openings
}
