package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/problem/suggest"
)

// walk visits cmd and every command below it.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}

// applyConventions gives a command what all have in common, so that none can forget it.
func applyConventions(cmd *cobra.Command) {
	for name, complete := range objectFlags {
		if _, has := cmd.GetFlagCompletionFunc(name); !has && cmd.Flags().Lookup(name) != nil {
			_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only in the cases just ruled out.
		}
	}
	if validate := cmd.Args; validate != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := validate(cmd, args); err != nil {
				return withHelp(cmd, err)
			}
			return nil
		}
	}
}

// knownCommand refuses what is left once no subcommand has matched.
func knownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, child := range cmd.Commands() {
		names = append(names, child.Name())
	}
	if meant := suggest.Closest(args[0], names); meant != "" {
		return fmt.Errorf("unknown command %q (did you mean %q?)", args[0], meant)
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func withHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// printError escapes err, which may quote the cluster, and keeps its lines.
func printError(w io.Writer, err error) {
	prefix := "weft: "
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		fmt.Fprintln(w, prefix+output.Escape(strings.TrimLeft(line, "\t")))
		prefix = "  "
	}
}
