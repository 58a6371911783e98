package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/bugreport"
	"github.com/weftnet/weft/cmd/weft/internal/output"
)

func init() { commands = append(commands, newBugreportCommand) }

func newBugreportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bugreport",
		Short: "Write one archive of this node's state, with no secrets in it",
		Long: `Write one archive of this node's state: the doctor's findings, the other commands'
reports, the agent's recent log, devices and routes, Open vSwitch's ports and flows,
and the cluster's networks, routes and policies. What does not answer is left out.

No Secret, ConfigMap, pod spec or packet is read. Passwords, header values, bodies
and others' annotations are masked. Names and addresses are not.`,
		Example: `  weft bugreport
  weft bugreport -w - | tar -tz`,
		Args: cobra.NoArgs,
	}
	path := cmd.Flags().StringP(writeFlag, "w", "weft-bugreport.tar.gz", "the archive's path, or - for standard output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return writeTo(cmd, *path, func(w io.Writer) error {
			if output.IsTerminal(w) {
				return errors.New("an archive is not for a terminal; redirect the output, or give -w a file")
			}
			const timeout = 30 * time.Second
			config := bugreport.Config{Agent: agentClient(), Proxy: proxyClient(), Host: bugreport.HostSources(), Timeout: timeout}
			index, err := bugreport.Write(cmd.Context(), w, config)
			if missing := slices.Sorted(maps.Keys(index.Missing)); err == nil && len(missing) > 0 {
				list := output.Escape(strings.Join(missing, ", "))
				fmt.Fprintln(cmd.ErrOrStderr(), "Missing or incomplete, for the reasons in index.json:", list)
			}
			return err
		})
	}
	return cmd
}
