package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newEgressCommand) }

func newEgressCommand() *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:   "egress [NAME]",
		Short: "Show the egress gateways, and which node holds each address",
		Long: `Show the cluster's egress gateways and VpcNatGateways, the routers' ports on
external Subnets, which are named VPC:SUBNET, and centralized Subnets' gateways,
named SUBNET.

The first table has a row for each external address. HOME is the node meant to
hold it and HOLDER the one that does; they differ after a takeover. SLOTS is how
many of the 16 hash buckets of source addresses it serves.

The second has a row for each replica. On a node that runs one, the states come
from its heartbeats and are current even without the API server. Elsewhere they
are the replicas' last reports. For why a gateway is not ready, see
'kubectl describe vpc-egress-gateways'.

The third, if any gateway has NAT rules, has a row for each translation in force:
"in" for what the outside can connect to, and "out" for how sources are seen.

The last has the addresses in use, of gateways with a replica on this node.
PORTS is how many source ports are taken towards BUSIEST, the server with the
most. When all are, new connections to it fail; add replicas.`,
		Example: `  weft egress
  weft egress -n shop checkout -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeEgress,
	}
	format := output.AddFlag(cmd)
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "only the gateways of this namespace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		gateways, err := agentapi.Get[[]agentapi.EgressGateway](cmd.Context(), agentClient(), agentapi.EgressPath)
		if err != nil {
			return err
		}
		gateways = slices.DeleteFunc(gateways, func(g agentapi.EgressGateway) bool {
			return len(args) > 0 && g.Name != args[0] || namespace != "" && g.Namespace != namespace
		})
		if len(args) > 0 && len(gateways) == 0 {
			return fmt.Errorf("there is no egress gateway %q; 'weft egress' lists them", args[0])
		}
		return format.Print(cmd.OutOrStdout(), gateways, func(w io.Writer) error { return printEgress(w, gateways) })
	}
	return cmd
}

func printEgress(w io.Writer, gateways []agentapi.EgressGateway) error {
	addresses := output.NewTable("GATEWAY", "VPC", "EXTERNAL", "INTERNAL", "SLOTS", "HOME", "HOLDER")
	replicas := output.NewTable("GATEWAY", "NODE", "STATE", "DETAIL")
	for _, g := range gateways {
		name := strings.TrimPrefix(g.Namespace+"/"+g.Name, "/")
		if len(g.Addresses) == 0 {
			addresses.Row(name, g.Vpc, "none: traffic is dropped", "", "", "", "")
		}
		for _, a := range g.Addresses {
			external := cmp.Or(commaList(a.External), "the holder's own")
			home := a.Home
			if a.Retiring {
				home = "retiring"
			}
			addresses.Row(name, g.Vpc, external, commaList(a.Internal), strconv.Itoa(len(a.Buckets)), home, a.Holder)
		}
		if g.Bandwidth.Any() {
			replicas.Row(name, "each", "Capped", g.Bandwidth.String())
		}
		for _, r := range g.Replicas {
			if r.CatchingUp {
				r.Message = cmp.Or(r.Message, "it is still copying connections")
			}
			replicas.Row(name, r.Node, r.State, cmp.Or(r.Message, r.Netns))
		}
	}
	if err := addresses.Write(w); err != nil || len(gateways) == 0 {
		return err
	}
	fmt.Fprintln(w)
	return errors.Join(replicas.Write(w), printNATRules(w, gateways), printNATUse(w, gateways))
}

// printNATUse prints nothing if no address is in use.
func printNATUse(w io.Writer, gateways []agentapi.EgressGateway) error {
	table, used := output.NewTable("GATEWAY", "ADDRESS", "CONNECTIONS", "PORTS", "BUSIEST"), false
	for _, g := range gateways {
		for _, a := range g.Addresses {
			for _, use := range a.NAT {
				if use.Connections+use.Ports == 0 {
					continue
				}
				busiest := ""
				if use.Busiest.IsValid() {
					busiest = use.Busiest.String()
				}
				used = true
				table.Row(strings.TrimPrefix(g.Namespace+"/"+g.Name, "/"), use.Address.String(), strconv.Itoa(use.Connections),
					fmt.Sprintf("%d/%d", use.Ports, use.PortLimit), busiest)
			}
		}
	}
	if !used {
		return nil
	}
	fmt.Fprintln(w)
	return table.Write(w)
}

// printNATRules prints nothing if no gateway has a rule.
func printNATRules(w io.Writer, gateways []agentapi.EgressGateway) error {
	if !slices.ContainsFunc(gateways, func(g agentapi.EgressGateway) bool { return len(g.Forwards)+len(g.Translations) > 0 }) {
		return nil
	}
	rules := output.NewTable("GATEWAY", "WAY", "OUTSIDE", "INSIDE", "RULE")
	for _, g := range gateways {
		for _, f := range g.Forwards {
			outside, inside := forwardEnds(f)
			rules.Row(g.Name, "in", outside, inside, f.Rule.String())
		}
		for _, t := range g.Translations {
			rules.Row(g.Name, "out", t.To.String(), t.Source.String(), "")
		}
	}
	fmt.Fprintln(w)
	return rules.Write(w)
}

func forwardEnds(f agentapi.EgressForward) (outside, inside string) {
	if f.Protocol == "" {
		return f.Public.String(), f.To.String()
	}
	return netip.AddrPortFrom(f.Public, f.Port).String() + "/" + f.Protocol, netip.AddrPortFrom(f.To, f.ToPort).String()
}
