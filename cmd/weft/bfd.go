package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newBFDCommand) }

func newBFDCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bfd",
		Short: "Show this node's BFD sessions",
		Long: `Show this node's BFD sessions.

INTERVAL is how often this end sends, and DETECTION how long the peer may be
silent, both as negotiated. DOWNS counts the times that a session has left Up.`,
		Example: `  weft bfd
  weft bfd -o json | jq '.[] | select(.state != "Up")'`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sessions, err := agentClient().BFD(cmd.Context())
		if err != nil {
			return err
		}
		return format.Print(cmd.OutOrStdout(), sessions, bfdTable(sessions, time.Now()).Write)
	}
	return cmd
}

func bfdTable(sessions []agentapi.BFDSession, now time.Time) *output.Table {
	if len(sessions) == 0 {
		return output.NewTable().Row("No BFD sessions on this node.")
	}
	table := output.NewTable("OWNER", "PEER", "LOCAL", "STATE", "FOR", "INTERVAL", "DETECTION", "DOWNS", "REASON")
	for _, s := range sessions {
		local, _ := s.Local.MarshalText() // empty if unset
		table.Row(s.Owner, s.Peer.String(), string(local), s.State, now.Sub(s.Since).Round(time.Second).String(),
			fmt.Sprint(s.IntervalMillis, "ms"), fmt.Sprint(s.DetectionMillis, "ms"), fmt.Sprint(s.Downs), s.Reason)
	}
	return table
}
