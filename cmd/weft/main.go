// Command weft is the node agent, the standalone proxy and the debugging CLI.
//
// This package parses flags and prints reports. The debugging commands read the agent's and the proxy's
// sockets, or as kubectl-weft reach them through the API server; the rest call the packages that do the job.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// commands holds the constructor of each top-level command. The file that
// defines a command adds it from init.
var commands []func() *cobra.Command

// errReported makes the process exit 1 after a command has printed its own verdict.
var errReported = errors.New("failure already reported")

// Nothing reads the heap's profile, and its table takes over 1 MiB.
func init() { runtime.MemProfileRate = 0 }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "weft",
		Short:         "Tenant networks, egress, Services and HTTP routing for Kubernetes",
		SilenceUsage:  true,
		SilenceErrors: true,
		Args:          knownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.SetFlagErrorFunc(withHelp)
	for _, newCommand := range commands {
		root.AddCommand(newCommand())
	}
	walk(root, applyConventions)
	return root
}

// execute runs root as the program called name.
func execute(ctx context.Context, root *cobra.Command, name string, args []string) error {
	switch {
	case name == pluginCompletionName:
		args = slices.Insert(args, 0, cobra.ShellCompRequestCmd)
		fallthrough
	case name == pluginName:
		ctx = becomePlugin(ctx, root, args)
	case len(args) > 0 && strings.HasPrefix(args[0], relayedPrefix):
		ctx = serveRelayed(ctx, root, args[0])
		args = args[1:]
	}
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal starts a graceful stop, a second one ends the process.
	context.AfterFunc(ctx, stop)
	err := execute(ctx, newRootCommand(), filepath.Base(os.Args[0]), os.Args[1:])
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		printError(os.Stderr, err)
	}
	os.Exit(1)
}
