package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Examine this node, and say how to mend what is wrong",
		Long: `Examine this node: its kernel, Open vSwitch and OVN, the tunnel and the MTU to every
other node, its uplinks, BFD and BGP, the fill of its maps, drift and leaked ports.

The exit status is 1 if a check fails, and with --strict also if one warns. The
command sends a few pings and one empty change through OVN, and repairs nothing.`,
		Example: `  weft doctor
  weft doctor -o json | jq '.findings[] | select(.result == "failed")'`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", agentapi.DefaultDoctorTimeout, "how long to wait for each answer")
	strict := cmd.Flags().Bool("strict", false, "exit 1 for a warning too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		diagnosis, err := diagnose(cmd.Context(), *timeout)
		if err != nil {
			return err
		}
		err = format.Print(cmd.OutOrStdout(), diagnosis, func(w io.Writer) error { return writeDiagnosis(w, diagnosis) })
		if err == nil && (!diagnosis.Healthy || *strict && tally(diagnosis)[agentapi.ResultWarning] > 0) {
			return errReported
		}
		return err
	}
	return cmd
}

// diagnose makes an absent agent a finding, so that scripts get one form of answer.
func diagnose(ctx context.Context, timeout time.Duration) (agentapi.Diagnosis, error) {
	// A frozen agent would otherwise be given as long as a whole examination.
	greeting, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	_, err := agentClient().Status(greeting)
	if unreachable, ok := errors.AsType[*agentapi.UnreachableError](err); ok {
		return agentapi.Diagnosis{Findings: []agentapi.Finding{{
			Check: "agent", Result: agentapi.ResultFailed, Message: "it does not answer, and the other checks need it", Remedy: unreachable.Error(),
		}}}, nil
	}
	return agentClient().Doctor(ctx, timeout)
}

func tally(diagnosis agentapi.Diagnosis) map[string]int {
	counts := map[string]int{}
	for _, finding := range diagnosis.Findings {
		counts[finding.Result]++
	}
	return counts
}

func writeDiagnosis(w io.Writer, diagnosis agentapi.Diagnosis) error {
	colours := map[string]output.Colour{agentapi.ResultOK: output.Green, agentapi.ResultWarning: output.Yellow, agentapi.ResultFailed: output.Red}
	table := output.NewTable("CHECK", "RESULT", "DETAIL").Colour(1, colours)
	for _, f := range diagnosis.Findings {
		table.Row(f.Check, f.Result, strings.TrimPrefix(f.Subject+": "+f.Message, ": "))
		if f.Remedy != "" {
			table.Row(" ", " ", "remedy: "+f.Remedy)
		}
	}
	if err := table.Write(w); err != nil {
		return err
	}
	counts := tally(diagnosis)
	_, err := fmt.Fprintf(w, "\n%s: %d failed, %d warned, %d skipped, %d ok\n", output.Escape(cmp.Or(diagnosis.Node, "This node")),
		counts[agentapi.ResultFailed], counts[agentapi.ResultWarning], counts[agentapi.ResultSkipped], counts[agentapi.ResultOK])
	return err
}
