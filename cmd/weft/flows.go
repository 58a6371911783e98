package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newFlowsCommand) }

func newFlowsCommand() *cobra.Command {
	var request agentapi.FlowsRequest
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "Show the connections and drops of this node's pods",
		Long: `Show the connections and drops of this node's pods.

The agent watches for one interval, and lists the connections that had packets in it.
Counters start when the watch does, and a connection that gets no answer is traced for
its reason. What eBPF drops or refuses is listed too, whoever sent it, with the name of
the reason in brackets.

  forwarded    it was answered, or its packets reached a pod here
  dropped      a rule or eBPF drops it or its reply
  refused      it was answered with a reset, or a rule rejects it
  unanswered   nothing came back, and no drop is known`,
		Example: `  weft flows
  weft flows --follow --verdict dropped
  weft flows --pod shop/web --interval 10s
  weft flows --vpc red -o json`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&request.Follow, "follow", "f", false, "report after every interval until interrupted")
	flags.DurationVar(&request.Interval, "interval", 2*time.Second, "how long to watch for each report")
	flags.StringVar(&request.Vpc, "vpc", "", "only pods of this VPC")
	flags.StringVar(&request.Pod, "pod", "", "only connections of this pod, as NAMESPACE/POD")
	flags.StringVar(&request.Verdict, "verdict", "", "only forwarded, dropped, refused or unanswered connections")
	// This fails only for a flag that is absent or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc("verdict", cobra.FixedCompletions(
		[]string{agentapi.FlowForwarded, agentapi.FlowDropped, agentapi.FlowRefused, agentapi.FlowUnanswered},
		cobra.ShellCompDirectiveNoFileComp))
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if request.Pod != "" {
			request.Pod = qualifiedPod(request.Pod)
		}
		return agentClient().Flows(cmd.Context(), request, func(report agentapi.FlowReport) error {
			return format.Print(cmd.OutOrStdout(), report, func(w io.Writer) error { return writeFlows(w, report, request) })
		})
	}
	return cmd
}

// qualifiedPod turns POD and pod/NAMESPACE/POD into NAMESPACE/POD.
func qualifiedPod(name string) string {
	switch parts := strings.Split(name, "/"); {
	case len(parts) == 1:
		return "default/" + name
	case len(parts) == 3 && strings.EqualFold(parts[0], "pod"):
		return parts[1] + "/" + parts[2]
	default:
		return name
	}
}

func flowEnd(end agentapi.TraceEnd) string {
	name := end.Object.String()
	switch end.Object.Kind {
	case "Pod":
		name = strings.TrimPrefix(name, "Pod/")
	case "":
		return endAddress(end)
	}
	if end.Port == 0 {
		return name
	}
	return name + ":" + strconv.Itoa(int(end.Port))
}

func writeFlows(w io.Writer, report agentapi.FlowReport, request agentapi.FlowsRequest) error {
	if len(report.Flows) == 0 && report.Missed == 0 && report.Untraced == 0 {
		if !request.Follow {
			fmt.Fprintf(w, "No such connection had a packet in %s. Use --follow, or a longer --interval.\n", request.Interval)
		}
		return nil
	}
	table := output.NewTable("VPC", "PROTOCOL", "CLIENT", "SERVER", "PACKETS", "BYTES", "VERDICT", "PATH OR REASON")
	for _, f := range report.Flows {
		protocol := f.Protocol
		if f.Client.Address.Is6() {
			protocol += "6"
		}
		why := cmp.Or(f.Reason, f.Path)
		if f.Drop != "" {
			why += " (" + f.Drop + ")"
		}
		if f.Bandwidth.Any() {
			why += "; the pod is capped: " + f.Bandwidth.String()
		}
		table.Row(cmp.Or(f.Vpc, "-"), protocol, flowEnd(f.Client), flowEnd(f.Server),
			fmt.Sprintf("%d/%d", f.Sent.Packets, f.Received.Packets), fmt.Sprintf("%d/%d", f.Sent.Bytes, f.Received.Bytes), f.Verdict, why)
	}
	if request.Follow {
		fmt.Fprintf(w, "\n%s\n", report.Time.Format(time.TimeOnly))
	}
	err := table.Write(w)
	if report.Missed > 0 {
		fmt.Fprintf(w, "%d more packets came too fast to be counted; --vpc narrows the watch.\n", report.Missed)
	}
	if report.Untraced > 0 {
		fmt.Fprintf(w, "%d doubtful connections were not traced, and may be dropped; --pod or --vpc narrows the watch.\n", report.Untraced)
	}
	return err
}
