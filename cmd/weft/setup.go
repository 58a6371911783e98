package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/agent"
	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/cmd/weft/setup"
	"github.com/weftnet/weft/internal/kube"
)

func init() { commands = append(commands, newSetupCommand) }

const setupName = "setup"

func newSetupCommand() *cobra.Command {
	var config setup.Config
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   setupName,
		Short: "Make an installation's keys and passwords in the cluster",
		Long: `Make an installation's keys and passwords in the cluster, and label the pods that
an upgrade has left on an earlier template. The chart runs this in a Job.

It keeps the keys that exist and deletes nothing, so it can be repeated.`,
		Example: "  weft setup --kubeconfig admin.conf --ovn-generation 1",
		Args:    cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file (default: the pod's service account)")
	flags.StringVarP(&config.Namespace, "namespace", "n", agent.DefaultConfig().Namespace, "the namespace that Weft is installed in")
	flags.IntVar(&config.OVNGeneration, "ovn-generation", 0,
		"make OVN's certificates, and rotate them if this number has risen (default: leave them alone)")
	flags.BoolVar(&config.CounterStore, "counter-store", false, "make the password of the chart's counter store")
	flags.StringSliceVar(&config.OnDelete, "on-delete", nil, "DaemonSets whose outdated pods to label, and to count as updated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if config.OVNGeneration < 0 {
			return fmt.Errorf("--ovn-generation: %d is negative; give the chart's ovn.tls.generation", config.OVNGeneration)
		}
		client, err := kube.Connect(kubeconfig)
		if err != nil {
			return err
		}
		changes, err := setup.Run(cmd.Context(), client, config)
		if err != nil && len(changes) == 0 {
			return err
		}
		table := output.NewTable("KIND", "NAME", "ACTION")
		for _, change := range changes {
			table.Row(change.Kind, change.Name, change.Action)
		}
		return errors.Join(err, format.Print(cmd.OutOrStdout(), changes, table.Write))
	}
	return cmd
}
