package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/agent/internal/debug/trace"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/inspect"
)

// startDebugging serves the commands that look at packets. They do no work until they are run.
func startDebugging(_ context.Context, n *node) error {
	tracer := newTracer(n)
	serveFlows(n, tracer)
	agentapi.Handle(n.api, "POST /v1/trace", func(r *http.Request) (agentapi.Trace, error) {
		request, err := agentapi.Decode[agentapi.TraceRequest](r)
		if err != nil {
			return agentapi.Trace{}, err
		}
		view, err := tracer.Snapshot(r.Context())
		if err != nil {
			return agentapi.Trace{}, err
		}
		return view.Trace(r.Context(), request)
	})
	agentapi.Handle(n.api, "GET /v1/trace/ends", func(r *http.Request) ([]string, error) {
		view, err := tracer.Snapshot(r.Context())
		if err != nil {
			return nil, err
		}
		return view.Ends(), nil
	})
	return nil
}

func newTracer(n *node) *trace.Tracer {
	c := n.config
	tracer := &trace.Tracer{
		Node: c.NodeName, Datapath: n.datapath, Gateways: n.egressGateways, OVNTrace: c.runOVNTrace, SourceFor: sourceFor, Routed: n.mesh.Routed,
		Services: n.serviceView.Services.List, Frontends: n.serviceView.Frontends,
		ReadSouthbound: func(ctx context.Context) (*inspect.Snapshot, error) {
			return inspect.ReadSnapshot(ctx, c.Southbound, c.OVNCertificates)
		},
		ReadRules: func(ctx context.Context) (*inspect.Rules, error) {
			if !c.Lead {
				return nil, errors.New("only nodes that may lead have access to it")
			}
			return inspect.ReadRules(ctx, c.Northbound, c.OVNCertificates)
		},
		Model: func() *network.Model {
			model, _ := n.view.Model()
			return model
		},
	}
	if n.services != nil {
		tracer.LookupService = n.services.Lookup
	}
	return tracer
}

func (s settings) runOVNTrace(ctx context.Context, args ...string) (string, error) {
	connection := []string{"--db=" + s.Southbound, "-vsyslog:off"}
	if dir := s.OVNCertificates; dir != "" {
		connection = append(connection, "--private-key="+filepath.Join(dir, "tls.key"), "--certificate="+filepath.Join(dir, "tls.crt"), "--ca-cert="+filepath.Join(dir, "ca.crt"))
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, "ovn-trace", append(connection, args...)...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %.500s", err, strings.TrimSpace(complaint.String()))
	}
	return string(out), nil
}

// sourceFor asks the kernel which address it would send from.
func sourceFor(destination netip.Addr) (netip.Addr, bool) {
	routes, err := netlink.RouteGet(destination.AsSlice())
	if err != nil || len(routes) == 0 {
		return netip.Addr{}, false
	}
	source, ok := netip.AddrFromSlice(routes[0].Src)
	return source.Unmap(), ok
}
