package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/check"
	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
)

func init() { commands = append(commands, newCheckCommand) }

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check -f PATH",
		Short: "Check manifests offline, as the agent would judge them",
		Long: `Check manifests without a cluster, and print a verdict for each of Weft's objects.

The exit status is 1 if an object is invalid or a file cannot be read. A reference
to an object outside the input, or a field that has no effect, is only a warning.`,
		Example: `  weft check -f tenant.yaml
  helm template ./chart | weft check -f - -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("put -f before each path, as in 'weft check -f %s'", output.Escape(args[0]))
			}
			return nil
		},
	}
	flags, format := cmd.Flags(), output.AddFlag(cmd)
	paths := flags.StringArrayP("filename", "f", nil, "a file, a folder, or - for standard input; may repeat")
	pod := flags.String("pod-cidr", network.DefaultPodCIDR, "the cluster's range for Subnet ovn-default: v4, v6 or v4,v6")
	join := flags.String("join-cidr", network.DefaultJoinCIDR, "the cluster's range for Subnet join")
	service := flags.String("service-cidr", network.DefaultServiceCIDR, "the cluster's range for Services")
	reserved := flags.String("reserved-cidr", network.DefaultReservedCIDR, "the range that Weft keeps for itself in every VPC")
	external := flags.String("external-subnet", network.DefaultExternalSubnet, "the Subnet that a Vpc's enableExternal means")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(*paths) == 0 {
			return errors.New("nothing to check; give -f with a file, a folder, or - for standard input")
		}
		config, err := network.ParseConfig(*pod, *join, *service, *reserved)
		if err != nil {
			return err
		}
		config.ExternalSubnet = *external
		set := manifest.Load(*paths, cmd.InOrStdin())
		if len(set.Files)+len(set.Errors) == 0 {
			return fmt.Errorf("there is no .yaml, .yml or .json file in %s", output.Escape(strings.Join(*paths, " or ")))
		}
		if len(set.Objects)+len(set.Errors)+len(set.Foreign) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "weft: warning: the input holds no object; did the command that made it fail?")
		}
		report := check.Run(set, config)
		if err := format.Print(cmd.OutOrStdout(), report, report.WriteText); err != nil {
			return err
		}
		if !report.Valid {
			return errReported
		}
		return nil
	}
	return cmd
}
