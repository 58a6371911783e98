package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/test/lab"
)

func addOVNFlag(cmd *cobra.Command, release *string) {
	cmd.Flags().StringVar(release, "ovn", lab.OVNReleases[0], "OVN release: "+strings.Join(lab.OVNReleases, " or "))
}

func addInstallFlags(cmd *cobra.Command, options *lab.Options) {
	cmd.Flags().StringArrayVar(&options.Values, "set", nil, "chart value, as KEY=VALUE; may repeat")
	cmd.Flags().BoolVar(&options.NoWait, "no-wait", false, "return without waiting for the agents")
}

func newUpCommand() *cobra.Command {
	var options lab.Options
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start the lab, unless it is running",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Source, err = lab.FindSource()
			if err != nil {
				return err
			}
			l, err := lab.Up(cmd.Context(), options)
			if err != nil {
				return err
			}
			fmt.Printf("The lab is up, on OVN %s. Try: weft-lab kubectl get nodes\n", l.OVN())
			return nil
		},
	}
	addOVNFlag(cmd, &options.OVN)
	addInstallFlags(cmd, &options)
	return cmd
}

func newDownCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Remove the lab and everything in it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return lab.Down(cmd.Context()) },
	}
}

func newSwapCommand() *cobra.Command {
	var options lab.Options
	cmd := &cobra.Command{
		Use:   "swap",
		Short: "Roll the agents to the binaries beside this one and the checkout's chart",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Source, err = lab.FindSource()
			if err != nil {
				return err
			}
			l, err := lab.Open()
			if err != nil {
				return err
			}
			if err := l.Swap(cmd.Context(), options); err != nil || options.NoWait {
				return err
			}
			slog.Info("Waiting for the agents")
			return l.WaitReady(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&options.OVN, "ovn", "", "OVN release to move to (default: the lab's)")
	addInstallFlags(cmd, &options)
	return cmd
}

func newStopCommand() *cobra.Command {
	return newPowerCommand("stop NODE", "Cut a node's power", (*lab.Lab).Stop)
}

func newStartCommand() *cobra.Command {
	return newPowerCommand("start NODE", "Boot a stopped node", (*lab.Lab).Start)
}

func newPowerCommand(use, short string, act func(*lab.Lab, context.Context, lab.Host) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := lab.ParseHost(args[0])
			if err != nil {
				return err
			}
			l, err := lab.Open()
			if err != nil {
				return err
			}
			return act(l, cmd.Context(), host)
		},
	}
}

func newImageCommand() *cobra.Command {
	var output, name, release string
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Write Weft's container image to an archive",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := lab.FindSource()
			if err != nil {
				return err
			}
			if _, err := source.WriteImage(cmd.Context(), output, name, release); err != nil {
				return err
			}
			fmt.Printf("Wrote %s, with OVN %s, to %s\n", name, release, output)
			return nil
		},
	}
	cmd.Flags().StringVar(&output, "output", "weft-image.tar", "archive to write")
	cmd.Flags().StringVar(&name, "name", lab.WeftImage, "image name, with its tag")
	addOVNFlag(cmd, &release)
	return cmd
}

func newOVNImageCommand() *cobra.Command {
	var output, repository, release string
	cmd := &cobra.Command{
		Use:   "ovn-image",
		Short: "Write the image of Open vSwitch and OVN to an archive, and print its name",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := lab.FindSource()
			if err != nil {
				return err
			}
			name, err := source.WriteOVNImage(cmd.Context(), output, repository, release)
			if err != nil {
				return err
			}
			fmt.Println(name)
			return nil
		},
	}
	cmd.Flags().StringVar(&output, "output", "weft-ovn-image.tar", "archive to write")
	cmd.Flags().StringVar(&repository, "repository", lab.Repository, "image name, without a tag")
	addOVNFlag(cmd, &release)
	return cmd
}
