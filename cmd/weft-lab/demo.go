package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/test/demo"
	"github.com/weftnet/weft/test/lab"
)

func newCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Say what, if anything, would keep the lab from running here",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return lab.CheckMachine() },
	}
}

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Start the lab and show Weft at work, with real traffic",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := lab.FindSource()
			if err != nil {
				return err
			}
			l, err := lab.Up(cmd.Context(), lab.Options{Source: source, OVN: lab.OVNReleases[0]})
			if err != nil {
				return err
			}
			return demo.New(l, source.Root, os.Stdout).Run(cmd.Context())
		},
	}
}
