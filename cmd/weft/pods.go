package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newPodsCommand) }

func newPodsCommand() *cobra.Command {
	var vpc, namespace string
	cmd := &cobra.Command{
		Use:   "pods",
		Short: "List this node's pods and their ports",
		Long: `List this node's pods, other than those on the host's network.

A pod is Waiting for its address, is Refused one for the reason shown, has one
Allocated and waits for its sandbox, or is Attached to the switch. INTERFACE is
the node's end of its veth pair.`,
		Example: `  weft pods
  weft pods --vpc tenant-a
  weft pods -n shop -o json | jq -r '.[].interface'`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	cmd.Flags().StringVar(&vpc, "vpc", "", "only the pods of this VPC")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "only the pods of this namespace")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if vpc != "" {
			if _, err := agentClient().Vpc(cmd.Context(), vpc); err != nil {
				return err
			}
		}
		pods, err := agentClient().Pods(cmd.Context())
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, func(p agentapi.Pod) bool {
			return vpc != "" && p.Vpc != vpc || namespace != "" && p.Namespace != namespace
		})
		return format.Print(cmd.OutOrStdout(), pods, podTable(pods).Write)
	}
	return cmd
}

func podTable(pods []agentapi.Pod) *output.Table {
	table := output.NewTable("NAMESPACE", "NAME", "VPC", "SUBNET", "ADDRESSES", "MAC", "INTERFACE", "STATE")
	for _, p := range pods {
		state := p.State
		if p.Message != "" {
			state += ": " + p.Message
		}
		table.Row(p.Namespace, p.Name, p.Vpc, p.Subnet, commaList(p.Addresses), p.MAC, p.Interface, state)
	}
	return table
}
