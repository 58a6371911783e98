package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/backup"
	"github.com/weftnet/weft/cmd/weft/internal/output"
)

func init() { commands = append(commands, newRestoreCommand) }

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore -f PATH",
		Short: "Put a backup's networks, addresses and keys back",
		Long: `Put back what a backup has and the cluster lacks. Holders are matched by name, so
the cluster may be a new one. No spec or key is replaced, no running pod is renumbered,
and no address is taken from its holder. Running it again is safe.

The leader is paused meanwhile, for 15 seconds or more. That stops changes, not packets.
The exit status is 1 if an entry failed.`,
		Example: `  weft restore -f weft-backup.json --dry-run
  gpg --decrypt weft-backup.json.gpg | weft restore -f -`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	connect := addClusterFlags(cmd)
	path := cmd.Flags().StringP("filename", "f", "", "the backup, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "list what would be restored, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := readBackup(*path, cmd.InOrStdin())
		if err != nil {
			return err
		}
		cluster, err := connect()
		if err != nil {
			return err
		}
		report, err := cluster.Restore(cmd.Context(), f, *dryRun)
		if err != nil && len(report.Entries) == 0 {
			return err
		}
		if err == nil && report.Count(backup.Failed) > 0 {
			err = errReported
		}
		return errors.Join(err, format.Print(cmd.OutOrStdout(), report, func(w io.Writer) error { return writeRestoreReport(w, report) }))
	}
	return cmd
}

func readBackup(path string, input io.Reader) (*backup.File, error) {
	if path == "" {
		return nil, errors.New("nothing to restore; give -f the file that 'weft backup' wrote, or - for standard input")
	}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	f, err := backup.Read(input)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return f, nil
}

func writeRestoreReport(w io.Writer, report backup.Report) error {
	if len(report.Entries) > report.Count(backup.Unchanged) {
		table := output.NewTable("KIND", "NAME", "RESULT", "DETAIL")
		for _, entry := range report.Entries {
			if entry.Result != backup.Unchanged {
				table.Row(entry.Kind, entry.Name, string(entry.Result), entry.Detail)
			}
		}
		if err := table.Write(w); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	if report.DryRun {
		fmt.Fprint(w, "A dry run, which changed nothing: ")
	}
	_, err := fmt.Fprintf(w, "%d restored, %d unchanged, %d kept, %d skipped, %d failed\n", report.Count(backup.Restored),
		report.Count(backup.Unchanged), report.Count(backup.Kept), report.Count(backup.Skipped), report.Count(backup.Failed))
	return err
}
