package main

import (
	"cmp"
	"fmt"
	"io"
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
		Long: `Show the cluster's egress gateways, the routers' ports on external Subnets,
which are named VPC:SUBNET, and centralized Subnets' gateways, named SUBNET.

The first table has a row for each external address. HOME is the node meant to
hold it and HOLDER the one that does; they differ after a takeover. SLOTS is how
many of the 16 hash buckets of source addresses it serves.

The second has a row for each replica. On a node that runs one, the states come
from its heartbeats and are current even without the API server. Elsewhere they
are the replicas' last reports. For why a gateway is not ready, see
'kubectl describe vpc-egress-gateways'.`,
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
			addresses.Row(name, g.Vpc, external, commaList(a.Internal), strconv.Itoa(len(a.Buckets)), a.Home, a.Holder)
		}
		for _, r := range g.Replicas {
			replicas.Row(name, r.Node, r.State, cmp.Or(r.Message, r.Netns))
		}
	}
	if err := addresses.Write(w); err != nil || len(gateways) == 0 {
		return err
	}
	fmt.Fprintln(w)
	return replicas.Write(w)
}
