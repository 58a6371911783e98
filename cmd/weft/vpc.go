package main

import (
	"cmp"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newVpcCommand) }

func newVpcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "vpc [NAME]",
		Aliases: []string{"vpcs"},
		Short:   "List the VPCs, or show one",
		Long: `List the VPCs, or show one with its Subnets and problems.

Only what is in force is counted: a refused route or a one-sided peering appears
among the problems instead.`,
		Example: `  weft vpc
  weft vpc tenant-a
  weft vpc -o json | jq -r '.[] | select(.problems != []) | .name'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeVpc,
	}
	format := output.AddFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			vpc, err := agentClient().Vpc(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return format.Print(cmd.OutOrStdout(), vpc, func(w io.Writer) error { return writeVpc(w, vpc) })
		}
		vpcs, err := agentClient().Vpcs(cmd.Context())
		if err != nil {
			return err
		}
		return format.Print(cmd.OutOrStdout(), vpcs, vpcTable(vpcs).Write)
	}
	return cmd
}

func vpcTable(vpcs []agentapi.Vpc) *output.Table {
	table := output.NewTable("NAME", "SUBNETS", "PEERS", "ROUTES", "POLICIES", "PROBLEMS")
	for _, vpc := range vpcs {
		var subnets []string
		for _, subnet := range vpc.Subnets {
			subnets = append(subnets, subnet.Name)
		}
		table.Row(vpc.Name, commaList(subnets), commaList(vpc.Peers),
			strconv.Itoa(vpc.Routes), strconv.Itoa(vpc.Policies), strconv.Itoa(len(vpc.Problems)))
	}
	return table
}

func writeVpc(w io.Writer, vpc agentapi.Vpc) error {
	summary := output.NewTable().
		Row("Name:", vpc.Name).
		Row("Namespaces:", cmp.Or(commaList(vpc.Namespaces), "(any)")).
		Row("Peers:", commaList(vpc.Peers)).
		Row("Routes:", strconv.Itoa(vpc.Routes)).
		Row("Policies:", strconv.Itoa(vpc.Policies))
	subnets := output.NewTable("NAME", "CIDR", "GATEWAY", "USED", "DEFAULT", "NAT", "TABLE")
	for _, s := range vpc.Subnets {
		subnets.Row(s.Name, commaList(s.CIDRs), commaList(s.Gateways), strconv.Itoa(s.Used),
			strconv.FormatBool(s.Default), strconv.FormatBool(s.NATOutgoing), s.RouteTable)
	}
	return cmp.Or(summary.Write(w), writeSection(w, "Subnets:", subnets), writeVpcProblems(w, vpc.Problems))
}
