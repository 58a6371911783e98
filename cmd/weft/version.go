package main

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/version"
)

func init() { commands = append(commands, newVersionCommand) }

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Agent is absent when no agent answers.
	Agent string `json:"agent,omitempty"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Show the version of this command, and of this node's agent",
		Example: "  weft version\n  weft version -o json",
		Args:    cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		status, _ := agentClient().Status(ctx) // Most machines have no agent.
		report := versionReport{version.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, status.Version}
		return format.Print(cmd.OutOrStdout(), report, output.NewTable().
			Row("weft:", report.Version+" ("+report.Go+", "+report.Platform+")").
			Row("agent:", cmp.Or(report.Agent, "none answers on this machine")).Write)
	}
	return cmd
}
