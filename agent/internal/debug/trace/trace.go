// Package trace says what becomes of a packet, in terms of the user's objects.
//
// It decides nothing itself. ovn-trace runs the packet through the southbound
// database's rules, the northbound rows say which field each rule came from,
// and the node's own switch is asked whether it agrees. It only reads: OVN's
// databases, the switch, the node's eBPF maps and its proxy. It can do without the API server.
package trace

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube/policyview"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/inspect"
)

const (
	southboundTimeout = 20 * time.Second
	northboundTimeout = 10 * time.Second
	ovnTraceTimeout   = 45 * time.Second
)

// Datapath is the node's switch and flow cache.
type Datapath interface {
	// Rehearse returns what the switch would do with a packet from a logical port.
	Rehearse(ctx context.Context, port, flow string, reply bool) (datapath.Rehearsal, error)
	CachedFlows(port string) ([]datapath.CachedFlow, error)
	// Uncached says why none of a port's flows are cached, if that is so.
	Uncached(port string) string
	// Bandwidth is zero for a port on another node.
	Bandwidth(port string) bitrate.Caps
}

// Tracer traces packets between any ends in the cluster. It is safe for concurrent use.
type Tracer struct {
	Node           string
	ReadSouthbound func(context.Context) (*inspect.Snapshot, error)
	ReadRules      func(context.Context) (*inspect.Rules, error)
	// OVNTrace runs ovn-trace against the southbound database, and returns its standard output.
	OVNTrace func(ctx context.Context, args ...string) (string, error)
	Datapath Datapath
	// Model, Services, Frontends and Gateways give the objects as the node last saw them.
	Model     func() *network.Model
	Services  func() []*corev1.Service
	Frontends func(namespace, name string) []servicemap.Frontend
	Gateways  func() []agentapi.EgressGateway
	// LookupService reads the node's eBPF maps. It is nil where OVN and kube-proxy serve Services.
	LookupService func(servicemap.Key) (entry servicemap.Entry, found bool, err error)
	// LookupHostPort works out what another node's maps hold for its pods' hostPorts. It may be nil.
	LookupHostPort func(ctx context.Context, node string, key servicemap.Key) (entry servicemap.Entry, found bool, err error)
	// Policies is nil where no NetworkPolicy is known.
	Policies *policyview.View
	// SharesExceeded says which of the node's resources a logical port's pod is being refused. It may be nil.
	SharesExceeded func(port string) []string
	// Routed reports whether the proxy takes the TCP connections that a namespace's pods in a VPC make to an address.
	Routed func(vpc, namespace string, address netip.AddrPort) (bool, error)
	// ProxyRoutes asks the node's proxy what it serves. It may be nil.
	ProxyRoutes func(context.Context) ([]agentapi.Gateway, []agentapi.Route, error)
	// SourceFor returns the address from which this node reaches a destination, if it has a route.
	SourceFor func(netip.Addr) (netip.Addr, bool)

	// running admits one ovn-trace at a time, since each loads the whole database.
	running sync.Mutex
}

// View is the cluster at one moment, for any number of traces.
type View struct {
	*Tracer
	*topology
	model    *network.Model
	services []*corev1.Service
	gateways []agentapi.EgressGateway
	// rules are the northbound database's, and wanted what the objects translate to.
	// If that database cannot be read, unread says why and rules is the same as wanted.
	rules, wanted *inspect.Rules
	unread        error
}

// Snapshot reads OVN's databases. It can do without the northbound one.
func (t *Tracer) Snapshot(ctx context.Context) (*View, error) {
	v := &View{Tracer: t, model: t.Model(), services: t.Services(), gateways: t.Gateways()}
	v.wanted = inspect.RulesOf(ovn.TranslateNetworks(v.model))
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, northboundTimeout)
		defer cancel()
		v.rules, v.unread = t.ReadRules(ctx)
		if v.unread != nil {
			v.rules = v.wanted
		}
	})
	bounded, cancel := context.WithTimeout(ctx, southboundTimeout)
	defer cancel()
	southbound, err := t.ReadSouthbound(bounded)
	if err != nil {
		return nil, agentapi.Errorf(http.StatusServiceUnavailable,
			"cannot read OVN's southbound database, which holds the rules in force: %v; run 'weft doctor'", err)
	}
	v.topology = newTopology(southbound)
	v.addLANAddresses()
	return v, nil
}

// Trace follows a connection's first packet, and the reply to it.
func (v *View) Trace(ctx context.Context, request agentapi.TraceRequest) (agentapi.Trace, error) {
	q, err := v.resolve(request)
	if err != nil {
		return agentapi.Trace{}, agentapi.Errorf(http.StatusBadRequest, "%v", err)
	}
	tr := &traceRun{View: v, ctx: ctx, query: q, compared: map[inspect.Datapath]bool{}, report: agentapi.Trace{
		Node: v.Node, Protocol: q.packet.protocol, Source: q.source, Destination: q.destination,
		There: []agentapi.TraceStep{}, Back: []agentapi.TraceStep{}, Drift: []string{}, Notes: []string{},
	}}
	if v.unread != nil {
		tr.note("the northbound database cannot be read, so rules are named from this node's copy of the objects, and some not at all: %v",
			v.unread)
	}
	if v.SharesExceeded != nil && q.sender != nil {
		for _, message := range v.SharesExceeded(q.sender.Name) {
			tr.note("%s", message)
		}
	}
	if err := tr.followBothWays(); err != nil {
		return agentapi.Trace{}, fmt.Errorf("trace %s to %s: %w", request.Source, request.Destination, err)
	}
	return tr.report, nil
}
