package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
)

// socketVariable names another socket than the node's usual one.
const socketVariable = "WEFT_SOCKET"

// agentClient returns the client for this node's agent.
func agentClient() *agentapi.Client {
	return agentapi.NewClient(cmp.Or(os.Getenv(socketVariable), agentapi.DefaultSocket))
}

// completeVpc completes a command's one argument with the names of the Vpcs.
func completeVpc(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeVpcFlag(cmd, args, typed)
}

// commaList joins values for one cell of a table.
func commaList[T any](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return strings.Join(texts, ",")
}

// writeSection prints a table under a heading, after a blank line.
func writeSection(w io.Writer, heading string, table *output.Table) error {
	fmt.Fprintf(w, "\n%s\n", output.Escape(heading))
	return table.Write(w)
}

func writeVpcProblems(w io.Writer, problems []problem.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	table := output.NewTable()
	for _, p := range problems {
		table.Row(string(p.Class), p.Error())
	}
	return writeSection(w, "Problems:", table)
}
