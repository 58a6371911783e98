package main

import (
	"cmp"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the state of this node's agent",
		Long: `Show the state of this node's agent, and exit 1 unless it is ready.

A check that says FAILING keeps the agent from being ready; a warning does not.
The command works while the API server is away.`,
		Example: `  weft status
  weft status -o json | jq -r .leader
  kubectl weft status`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := agentClient().Status(cmd.Context())
		if err != nil {
			return err
		}
		err = format.Print(cmd.OutOrStdout(), status, func(w io.Writer) error { return writeStatus(w, status) })
		if err == nil && !status.Ready {
			return errReported
		}
		return err
	}
	return cmd
}

func writeStatus(w io.Writer, status agentapi.Status) error {
	state, mtu := "not ready", ""
	if status.Ready {
		state = "ready"
	}
	if status.PodMTU != 0 {
		mtu = strconv.Itoa(status.PodMTU)
	}
	summary := output.NewTable().
		Row("Node:", status.Node).
		Row("Agent:", state+", version "+status.Version+", started "+status.Started.Format(time.RFC3339)).
		Row("Leader:", cmp.Or(status.Leader, "unknown")).
		Row("Datapath:", status.Datapath).
		Row("Fast path:", status.FastPath).
		Row("Pod MTU:", mtu).
		Row("Services:", status.Services).
		Row("Join address:", commaList(status.JoinAddresses))
	if err := summary.Write(w); err != nil {
		return err
	}
	checks := output.NewTable()
	for _, check := range status.Checks {
		switch {
		case check.OK:
			checks.Row(check.Name, "ok")
		case check.Advisory:
			checks.Row(check.Name, "warning: "+check.Message)
		default:
			checks.Row(check.Name, "FAILING: "+check.Message)
		}
	}
	return writeSection(w, "Checks:", checks)
}
