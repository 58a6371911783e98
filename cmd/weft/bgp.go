package main

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newBGPCommand) }

func newBGPCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bgp",
		Short: "Show this node's BGP sessions and what they announce",
		Long: `Show this node's BGP sessions and what they announce.

A neighbour has the routes listed for it only while its session is Established.`,
		Example: `  weft bgp
  weft bgp -o json | jq -r '.sessions[].routes[].prefix'`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := agentClient().BGP(cmd.Context())
		if err != nil {
			return err
		}
		return format.Print(cmd.OutOrStdout(), report, func(w io.Writer) error { return writeBGP(w, report, time.Now()) })
	}
	return cmd
}

func writeBGP(w io.Writer, report agentapi.BGP, now time.Time) error {
	sessions := output.NewTable("NEIGHBOUR", "PEER-AS", "LOCAL", "LOCAL-AS", "STATE", "FOR", "BFD", "ROUTES", "FAULT")
	routes := output.NewTable("PREFIX", "NEXT-HOP", "NEIGHBOUR", "OWNER")
	routeCount := 0
	for _, s := range report.Sessions {
		local, _ := s.Local.MarshalText() // empty if unset
		sessions.Row(s.Neighbour.String(), fmt.Sprint(s.PeerASN), string(local), fmt.Sprint(s.LocalASN),
			s.State, now.Sub(s.Since).Round(time.Second).String(), s.BFD, strconv.Itoa(len(s.Routes)), s.Fault)
		for _, route := range s.Routes {
			routes.Row(route.Prefix.String(), route.NextHop.String(), s.Neighbour.String(), route.Owner)
			routeCount++
		}
	}
	if len(report.Sessions) == 0 {
		sessions = output.NewTable().Row(`No BGP sessions. A node has them if it is labelled ovn.kubernetes.io/bgp=true ` +
			`and BgpConf "default" exists, or if it serves a gateway with bgpConf.`)
	}
	err := sessions.Write(w)
	if err == nil && routeCount > 0 {
		err = writeSection(w, "Routes:", routes)
	}
	if err != nil || len(report.Problems) == 0 {
		return err
	}
	problems := output.NewTable()
	for _, problem := range report.Problems {
		problems.Row(problem)
	}
	return writeSection(w, "Problems:", problems)
}
