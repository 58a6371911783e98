package main

import (
	"errors"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/test/lab"
)

func newKubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl ARGS",
		Short:              "Run kubectl against the lab",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := lab.Open()
			if err != nil {
				return err
			}
			return become(l.Kubectl(cmd.Context(), args...))
		},
	}
}

func newExecCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "exec HOST|NAMESPACE/POD -- COMMAND",
		Short: "Run a command on a host, or in a pod's network namespace",
		Long: `Run one of this machine's commands on node1, node2, node3, control or outside,
or inside a pod's network namespace. On a node, weft talks to that node's agent.`,
		Example: `  weft-lab exec node1 -- weft status
  weft-lab exec control -- ovn-nbctl show
  weft-lab exec default/web -- ping -c1 198.51.100.1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("name a place and a command, as in 'weft-lab exec node1 -- ip address'")
			}
			l, err := lab.Open()
			if err != nil {
				return err
			}
			command, err := l.CommandAt(cmd.Context(), args[0], args[1:]...)
			if err != nil {
				return err
			}
			return become(command)
		},
	}
}

// become replaces this process, which hands cmd the terminal, the signals and the exit status.
func become(cmd *exec.Cmd) error {
	if cmd.Err != nil {
		return cmd.Err
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Environ())
}
