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
	"github.com/spf13/pflag"

	"github.com/weftnet/weft/agent"
	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
)

func init() { commands = append(commands, newDoctorCommand) }

const preflightFlag = "preflight"

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Examine this node, and say how to mend what is wrong",
		Long: `Examine this node: its kernel, Open vSwitch and OVN, the tunnel and the MTU to every
other node, its uplinks, BFD and BGP, the fill of its maps, drift and leaked ports,
whether a pod could start, and whether its packets could leave the node.

The exit status is 1 if a check fails, and with --strict also if one warns. The
command sends a few pings and one empty change through OVN, and repairs nothing.

With --preflight it examines a node before Weft is installed. That needs root, but no
agent and no cluster, and changes nothing. Give it the chart's values that you will set.`,
		Example: `  weft doctor
  weft doctor --reach 192.0.2.1
  weft doctor -o json | jq '.findings[] | select(.result == "failed")'`,
		Args: cobra.NoArgs,
	}
	format, flags := output.AddFlag(cmd), cmd.Flags()
	timeout := flags.Duration("timeout", agentapi.DefaultDoctorTimeout, "how long to wait for each answer")
	strict := flags.Bool("strict", false, "exit 1 for a warning too")
	reach := flags.String("reach", "", "address of a host outside to ping as a pod would (default: another node's)")
	preflight := flags.Bool(preflightFlag, false, "examine a node before installing Weft")
	planned := agent.DefaultConfig()
	values := pflag.NewFlagSet("values", pflag.ContinueOnError)
	values.StringVar(&planned.PodCIDR, "pod-cidr", planned.PodCIDR, "with --preflight: the chart's network.podCIDR")
	values.StringVar(&planned.JoinCIDR, "join-cidr", planned.JoinCIDR, "with --preflight: the chart's network.joinCIDR")
	values.StringVar(&planned.ServiceCIDR, "service-cidr", planned.ServiceCIDR, "with --preflight: the cluster's range of ClusterIPs")
	values.StringVar(&planned.ReservedCIDR, "reserved-cidr", planned.ReservedCIDR, "with --preflight: the chart's network.reservedCIDR")
	values.StringVar(&planned.CNIBinDir, "cni-bin-dir", "", "with --preflight: the chart's cni.binDir")
	values.StringVar(&planned.CNIConfDir, "cni-conf-dir", "", "with --preflight: the chart's cni.confDir")
	flags.AddFlagSet(values)
	cmd.MarkFlagsMutuallyExclusive(preflightFlag, "reach")
	examine := func(ctx context.Context) (agentapi.Diagnosis, error) {
		if *preflight {
			return agent.Preflight(ctx, planned, *timeout)
		}
		request, err := doctorRequest(*timeout, *reach, values)
		if err != nil {
			return agentapi.Diagnosis{}, err
		}
		return diagnose(ctx, request)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		diagnosis, err := examine(cmd.Context())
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

func doctorRequest(timeout time.Duration, reach string, preflightOnly *pflag.FlagSet) (request agentapi.DoctorRequest, err error) {
	request.Timeout = timeout
	preflightOnly.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s needs --%s; an agent is examined with the values that it runs with", flag.Name, preflightFlag)
		}
	})
	if err != nil || reach == "" {
		return request, err
	}
	request.Reach, err = network.ParseAddr(reach)
	if err != nil || !request.Reach.IsGlobalUnicast() {
		return request, fmt.Errorf("--reach: %q is not a host's address; give one such as 192.0.2.1", reach)
	}
	return request, nil
}

// diagnose makes an absent agent a finding, so that scripts get one form of answer.
func diagnose(ctx context.Context, request agentapi.DoctorRequest) (agentapi.Diagnosis, error) {
	// A frozen agent would otherwise be given as long as a whole examination.
	greeting, cancel := context.WithTimeout(ctx, max(request.Timeout, time.Second))
	defer cancel()
	_, err := agentClient().Status(greeting)
	if unreachable, ok := errors.AsType[*agentapi.UnreachableError](err); ok {
		return agentapi.Diagnosis{Findings: []agentapi.Finding{{
			Check: "agent", Result: agentapi.ResultFailed, Message: "it does not answer, and the other checks need it",
			Remedy: unreachable.Error() + "; before Weft is installed, use --" + preflightFlag,
		}}}, nil
	}
	return agentClient().Doctor(ctx, request)
}

func tally(diagnosis agentapi.Diagnosis) map[string]int {
	counts := map[string]int{}
	for _, finding := range diagnosis.Findings {
		counts[finding.Result]++
	}
	return counts
}

func writeDiagnosis(w io.Writer, diagnosis agentapi.Diagnosis) error {
	colours := map[string]output.Colour{
		agentapi.ResultOK:      output.Green,
		agentapi.ResultWarning: output.Yellow,
		agentapi.ResultFailed:  output.Red,
	}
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
