// Command weft-lab runs a three-node Kubernetes cluster with Weft on this machine.
// It needs root, and makes namespaces, cgroups and files; package lab says which.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "weft-lab",
		Short:         "A three-node Kubernetes cluster with Weft, in namespaces on this machine",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newUpCommand(), newDownCommand(), newSwapCommand(), newStopCommand(), newStartCommand(),
		newKubectlCommand(), newExecCommand(), newImageCommand(), newOVNImageCommand(), newCheckCommand(), newDemoCommand(),
	)
	return root
}

func main() {
	log.SetFlags(log.Ltime)
	// Debian leaves ip and sysctl off an ordinary PATH, which su keeps.
	_ = os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "weft-lab:", err)
		os.Exit(1)
	}
}
