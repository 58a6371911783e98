package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/agent"
	"github.com/weftnet/weft/cmd/weft/internal/output"
)

func init() { commands = append(commands, newUninstallCommand) }

const uninstallName = "uninstall"

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   uninstallName,
		Short: "Remove what Weft has left on a node or in the cluster",
		Long: `Remove what Weft has left on a node or in the cluster. The chart runs both
commands when its value uninstall is true. Neither deletes a CRD or a user's object.`,
		Example: "  weft uninstall node --dry-run",
		Args:    knownCommand,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var config agent.UninstallConfig
	node := uninstaller(&config, agent.UninstallNode, &cobra.Command{
		Use:   "node",
		Short: "Remove Weft from this node, once its agent has stopped",
		Long: `Remove Weft's links, namespaces, rules, programs, bridges and files from this node.
Its pods lose their network. While an agent runs here, nothing is removed.`,
		Example: "  weft uninstall node --dry-run\n  weft uninstall node --ovs-storage /var/lib/weft-ovs",
	})
	node.Flags().StringVar(&config.OVSStorage, "ovs-storage", "",
		"the chart's ovs.storagePath, to remove br-int and the switch's database too")
	node.Flags().StringVar(&config.OVNStorage, "ovn-storage", "", "the chart's ovn.central.storagePath, to remove OVN's databases too")
	node.PreRunE = func(*cobra.Command, []string) error {
		for flag, path := range map[string]string{"--ovs-storage": config.OVSStorage, "--ovn-storage": config.OVNStorage} {
			if path != "" && !filepath.IsAbs(path) {
				return fmt.Errorf("%s: %q is relative; give the whole path", flag, path)
			}
		}
		return nil
	}
	cluster := uninstaller(&config, agent.UninstallCluster, &cobra.Command{
		Use:     "cluster",
		Short:   "Remove Weft's finalizers, annotations and working objects, once the agents have stopped",
		Example: "  weft uninstall cluster --kubeconfig admin.conf --dry-run",
	})
	cluster.Flags().StringVar(&config.Kubeconfig, "kubeconfig", "", "kubeconfig file (default: the pod's service account)")
	cluster.Flags().StringVarP(&config.Namespace, "namespace", "n", agent.DefaultConfig().Namespace,
		"the namespace that Weft was installed in")
	cmd.AddCommand(node, cluster)
	return cmd
}

func uninstaller(
	config *agent.UninstallConfig,
	run func(context.Context, agent.UninstallConfig) ([]agent.Leftover, error),
	cmd *cobra.Command,
) *cobra.Command {
	format := output.AddFlag(cmd)
	cmd.Flags().BoolVar(&config.DryRun, "dry-run", false, "list what would be removed, and remove nothing")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		leftovers, err := run(cmd.Context(), *config)
		if err != nil && len(leftovers) == 0 {
			return err
		}
		table := output.NewTable(map[bool]string{false: "REMOVED", true: "TO-REMOVE"}[config.DryRun], "NAME")
		for _, l := range leftovers {
			table.Row(l.Kind, l.Name)
		}
		return errors.Join(err, format.Print(cmd.OutOrStdout(), append([]agent.Leftover{}, leftovers...), table.Write))
	}
	return cmd
}
