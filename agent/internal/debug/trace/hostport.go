package trace

import (
	"context"
	"net/netip"
	"time"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/problem"
)

const hostPortTimeout = 2 * time.Second

func isHostPort(entry servicemap.Entry) bool {
	_, _, isPod := entry.Pod()
	return isPod
}

// hostPortOn finds a hostPort of another node, of which this node's maps know nothing.
func (tr *traceRun) hostPortOn(node string, key servicemap.Key) (servicemap.Entry, bool) {
	if tr.LookupHostPort == nil {
		return servicemap.Entry{}, false
	}
	ctx, cancel := context.WithTimeout(tr.ctx, hostPortTimeout)
	defer cancel()
	entry, found, err := tr.LookupHostPort(ctx, node, key)
	if err != nil {
		tr.note("%s is taken to have no such hostPort; run the trace there to be sure: %v", node, err)
	}
	if found {
		tr.note("%s is taken to have no server of its own at that hostPort; run the trace there to be sure", node)
	}
	return entry, found
}

// hasHostPort reports whether a node serves a packet from beyond it as a hostPort's.
func (tr *traceRun) hasHostPort(node *port, p packet) bool {
	entry, found, _ := tr.lookUp(servicemap.Outside, node, p) // The walk meets any error again.
	return found && isHostPort(entry)
}

// followHostPort returns the one backend of a hostPort's entry.
func (tr *traceRun) followHostPort(p packet, entry servicemap.Entry) netip.AddrPort {
	namespace, name, _ := entry.Pod()
	backend := entry.Backends[0].Address
	tr.balanced = true
	tr.step("service", about(problem.Ref{Kind: kindPod, Namespace: namespace, Name: name}, "spec.containers"),
		"eBPF turns the hostPort %s into %s", p.dst, backend)
	return backend
}
