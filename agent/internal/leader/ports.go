package leader

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
)

// ports gives each pod's and node's Record its OVN port.
type ports struct {
	term *controlplane.Term
	// nodesChanged, nextHops and recordsVersion tell whether list is outdated.
	nodesChanged   atomic.Bool
	nextHops       map[string]map[netip.Addr]bool
	recordsVersion int
	list           []*northbound.Unit
	// known keeps each port's Unit for as long as its inputs stay the same.
	known     map[*network.Record]*translatedPort
	round     int
	announced map[problem.Problem]bool
}

type portInputs struct {
	record    *network.Record
	isNextHop bool
	node      *corev1.Node
}

// translatedPort notes the last round that had its Record.
type translatedPort struct {
	inputs portInputs
	unit   *northbound.Unit
	round  int
}

func startPorts(_ context.Context, t *controlplane.Term) (controlplane.Feature, error) {
	p := &ports{term: t, known: map[*network.Record]*translatedPort{}}
	t.Nodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || !slices.Equal(before.Status.Addresses, after.Status.Addresses) {
			p.nodesChanged.Store(true)
			t.Wake()
		}
	})
	return p, nil
}

func (*ports) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (p *ports) Translate(pass *controlplane.Pass) []*northbound.Unit {
	nextHops := map[string]map[netip.Addr]bool{}
	for name, v := range pass.Model.Vpcs {
		nextHops[name] = v.NextHops()
	}
	if !p.nodesChanged.Swap(false) && pass.RecordsVersion() == p.recordsVersion && maps.EqualFunc(nextHops, p.nextHops, maps.Equal) {
		return p.list
	}
	p.nextHops, p.recordsVersion = nextHops, pass.RecordsVersion()
	p.round++
	p.list = make([]*northbound.Unit, 0, len(p.list)+1)
	for r := range pass.Records() {
		in := portInputs{record: r}
		switch {
		case r.Holder == network.HolderNode:
			in.node, _ = p.term.Nodes.Get("", r.Node)
		case r.Holder == network.HolderPod && r.PodUID != "":
			in.isNextHop = slices.ContainsFunc(r.Addresses, func(a netip.Prefix) bool { return nextHops[r.Vpc][a.Addr()] })
		default:
			continue
		}
		port := p.known[r]
		if port == nil || port.inputs != in {
			port = &translatedPort{inputs: in, unit: in.translate()}
			p.known[r] = port
		}
		port.round, p.list = p.round, append(p.list, port.unit)
	}
	if len(p.known) > len(p.list) {
		maps.DeleteFunc(p.known, func(_ *network.Record, port *translatedPort) bool { return port.round != p.round })
	}
	return p.list
}

func (in portInputs) translate() *northbound.Unit {
	if in.record.Holder == network.HolderPod {
		return ovn.TranslatePod(in.record, in.isNextHop)
	}
	var addrs []netip.Addr
	if in.node != nil {
		addrs = network.InternalIPs(in.node)
	}
	return ovn.TranslateNode(in.record, addrs)
}

// Report tells a pod or a node whose port's name another owner has.
func (p *ports) Report(pass *controlplane.Pass, _ error) {
	announced := map[problem.Problem]bool{}
	for _, conflict := range pass.Conflicts {
		announced[conflict] = true
		if p.announced[conflict] {
			continue
		}
		switch ref := conflict.Object; ref.Kind {
		case "Pod":
			if pod, ok := p.term.Pods.Get(ref.Namespace, ref.Name); ok {
				p.term.Announce(pod, problem.List{conflict})
			}
		case "Node":
			if node, ok := p.term.Nodes.Get("", ref.Name); ok {
				p.term.Announce(node, problem.List{conflict})
			}
		}
	}
	p.announced = announced
}
