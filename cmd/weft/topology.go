package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
)

func init() { commands = append(commands, newTopologyCommand) }

var drawings = map[string]func(io.Writer, agentapi.Topology){"tree": drawTree, "mermaid": drawMermaid, "dot": drawDOT}

func newTopologyCommand() *cobra.Command {
	var as, vpc string
	cmd := &cobra.Command{
		Use:   "topology",
		Short: "Draw the VPCs, Subnets, peerings and gateways, with their health",
		Long: `Draw the VPCs, Subnets, peerings and gateways, with their health.

An object is failing if a part of it is refused or carries no traffic, and has a warning if
it works with a flaw. The picture is this node's, and needs no API server.`,
		Example: `  weft topology
  weft topology --vpc red --as mermaid
  weft topology --as dot | dot -Tsvg > weft.svg`,
		Args: cobra.NoArgs,
	}
	names := slices.Sorted(maps.Keys(drawings))
	cmd.Flags().StringVar(&as, "as", "tree", "the kind of drawing: tree, mermaid or dot")
	cmd.Flags().StringVar(&vpc, "vpc", "", "only this VPC and its peers")
	// This fails only for a flag that is absent or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc("as", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case drawings[as] == nil:
			return fmt.Errorf("--as: %q is unknown; use one of %s", as, strings.Join(names, ", "))
		case *format == output.JSON && cmd.Flags().Changed("as"):
			return fmt.Errorf("--as %s and -o json ask for two outputs; leave one out", as)
		}
		topology, err := readTopology(cmd.Context(), vpc)
		if err != nil {
			return err
		}
		return format.Print(cmd.OutOrStdout(), topology, func(w io.Writer) error {
			drawings[as](w, topology)
			return nil
		})
	}
	return cmd
}

func readTopology(ctx context.Context, only string) (agentapi.Topology, error) {
	vpcs, err := agentClient().Vpcs(ctx)
	if err != nil {
		return agentapi.Topology{}, err
	}
	egress, err := agentapi.Get[[]agentapi.EgressGateway](ctx, agentClient(), agentapi.EgressPath)
	if err != nil {
		return agentapi.Topology{}, err
	}
	if only != "" {
		vpcs = slices.DeleteFunc(vpcs, func(v agentapi.Vpc) bool { return v.Name != only && !slices.Contains(v.Peers, only) })
		if len(vpcs) == 0 {
			return agentapi.Topology{}, fmt.Errorf("there is no Vpc %q; 'weft vpc' lists them", only)
		}
		return buildTopology(vpcs, egress, nil), nil
	}
	gateways, err := agentapi.Get[[]agentapi.Gateway](ctx, proxyClient(), agentapi.GatewaysPath)
	topology := buildTopology(vpcs, egress, gateways)
	if err != nil {
		topology.Notes = append(topology.Notes, "Gateways are left out, since no proxy answers on this node")
	}
	return topology, nil
}

func buildTopology(vpcs []agentapi.Vpc, egress []agentapi.EgressGateway, gateways []agentapi.Gateway) agentapi.Topology {
	topology := agentapi.Topology{Vpcs: []agentapi.TopologyVpc{}, Gateways: []agentapi.TopologyItem{}, Notes: []string{}}
	for _, v := range vpcs {
		detail := fmt.Sprintf("routes: %d, policies: %d", v.Routes, v.Policies)
		entry := agentapi.TopologyVpc{
			TopologyItem: judged(problem.Ref{Kind: "Vpc", Name: v.Name}, detail, v.Problems),
			Subnets:      subnetItems(v),
			Peers:        append([]string{}, v.Peers...),
			Egress:       []agentapi.TopologyItem{},
		}
		for _, g := range egress {
			if g.Vpc == v.Name {
				entry.Egress = append(entry.Egress, egressItem(g))
				entry.Egress = append(entry.Egress, inboundItems(g)...)
			}
		}
		topology.Vpcs = append(topology.Vpcs, entry)
	}
	for _, g := range gateways {
		topology.Gateways = append(topology.Gateways, gatewayItem(g))
	}
	return topology
}

func healthy(object problem.Ref, detail string) agentapi.TopologyItem {
	return agentapi.TopologyItem{Object: object, Detail: detail, Health: agentapi.HealthOK}
}

func addProblem(item *agentapi.TopologyItem, failing bool, text string) {
	item.Problems = append(item.Problems, text)
	if failing {
		item.Health = agentapi.HealthFailing
	} else if item.Health == agentapi.HealthOK {
		item.Health = agentapi.HealthWarning
	}
}

func judged(object problem.Ref, detail string, problems []problem.Problem) agentapi.TopologyItem {
	item := healthy(object, detail)
	for _, p := range problems {
		if p.Object == object {
			addProblem(&item, p.IsFault(), p.Detail())
		}
	}
	return item
}

func subnetItems(v agentapi.Vpc) []agentapi.TopologyItem {
	items := []agentapi.TopologyItem{}
	for _, s := range v.Subnets {
		detail := fmt.Sprintf("%s, %d in use", commaList(s.CIDRs), s.Used)
		items = append(items, judged(problem.Ref{Kind: "Subnet", Name: s.Name}, detail, v.Problems))
	}
	for _, p := range v.Problems {
		listed := slices.ContainsFunc(items, func(item agentapi.TopologyItem) bool { return item.Object == p.Object })
		if p.Object.Kind == "Subnet" && !listed {
			items = append(items, judged(p.Object, "refused", v.Problems))
		}
	}
	return items
}

// inboundItems has an item for each rule that lets the outside in.
func inboundItems(g agentapi.EgressGateway) (items []agentapi.TopologyItem) {
	for _, f := range g.Forwards {
		outside, inside := forwardEnds(f)
		if last := len(items) - 1; last >= 0 && items[last].Object == f.Rule { // the rule's second family
			items[last].Detail += "; " + outside + " to " + inside
		} else {
			items = append(items, healthy(f.Rule, outside+" to "+inside))
		}
	}
	return items
}

func egressItem(g agentapi.EgressGateway) agentapi.TopologyItem {
	item := healthy(problem.Ref{Kind: "VpcEgressGateway", Namespace: g.Namespace, Name: g.Name}, "")
	switch {
	case g.Kind != "":
		item.Object = problem.Ref{Kind: g.Kind, Name: g.Name}
	case g.Namespace == "" && g.ExternalSubnet == "":
		item.Object = problem.Ref{Kind: "CentralGateway", Name: g.Name}
	case g.Namespace == "":
		item.Object = problem.Ref{Kind: "ExternalPort", Name: g.ExternalSubnet}
	}
	var held []string
	for _, a := range g.Addresses {
		what := cmp.Or(commaList(a.External), "the way out")
		held = append(held, fmt.Sprintf("%s on %s", what, cmp.Or(a.Holder, "no node")))
		if a.Holder == "" {
			addProblem(&item, true, "no replica holds "+what)
		} else if a.Holder != a.Home {
			addProblem(&item, false, fmt.Sprintf("%s has moved from %s", what, cmp.Or(a.Home, "its home")))
		}
	}
	item.Detail = strings.Join(held, "; ")
	if g.Bandwidth.Any() && len(held) > 0 {
		item.Detail += "; " + g.Bandwidth.String()
	}
	if len(held) == 0 {
		addProblem(&item, true, "has no address, so its sources' traffic is dropped")
	}
	for _, r := range g.Replicas {
		if r.Message != "" {
			addProblem(&item, false, fmt.Sprintf("the replica on %s: %s", r.Node, r.Message))
		}
	}
	return item
}

func gatewayItem(g agentapi.Gateway) agentapi.TopologyItem {
	item := healthy(problem.Ref{Kind: "Gateway", Namespace: g.Namespace, Name: g.Name}, "")
	parts := []string{cmp.Or(commaList(g.Addresses), "no address")}
	if !g.Programmed {
		addProblem(&item, true, g.Reason)
	}
	for _, l := range g.Listeners {
		parts = append(parts, fmt.Sprintf("%s:%d", l.Protocol, l.Port))
		if !l.Programmed {
			addProblem(&item, true, fmt.Sprintf("listener %s: %s", l.Name, l.Reason))
		}
	}
	item.Detail = strings.Join(parts, " ")
	return item
}
