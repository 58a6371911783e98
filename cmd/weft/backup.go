package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/backup"
	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/cmd/weft/internal/relay"
)

func init() { commands = append(commands, newBackupCommand) }

// backupSummary says what a backup holds, and none of its keys.
type backupSummary struct {
	File          string `json:"file"`
	Objects       int    `json:"objects"`
	IPs           int    `json:"ips"`
	EgressPlans   int    `json:"egressPlans"`
	LoadBalancers int    `json:"loadBalancers"`
	Secrets       int    `json:"secrets"`
}

func (s backupSummary) write(w io.Writer) error {
	_, err := fmt.Fprintf(w,
		"Wrote %s\n  network objects: %d\n  IP objects: %d\n  egress plans: %d\n  LoadBalancer addresses: %d\n  Secrets: %d\n",
		output.Escape(s.File), s.Objects, s.IPs, s.EgressPlans, s.LoadBalancers, s.Secrets)
	return err
}

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Save the networks, addresses and keys that Weft cannot rebuild",
		Long: `Save what Weft cannot rebuild: the network objects with their last good state, who
holds which address, and the keys of OVN and of HTTP sessions. It needs only the API server.

The file holds private keys, so only its owner may read it.`,
		Example: `  weft backup -w weft-backup.json
  weft backup -w - | gpg --encrypt --recipient ops >weft-backup.json.gpg`,
		Args: cobra.NoArgs,
	}
	format := output.AddFlag(cmd)
	connect := addClusterFlags(cmd)
	path := cmd.Flags().StringP(writeFlag, "w", "weft-backup.json", "the backup's path, or - for standard output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *path == "-" && output.IsTerminal(cmd.OutOrStdout()) {
			return errors.New("a backup holds keys, and is not for a terminal; redirect the output, or give -w a file")
		}
		cluster, err := connect()
		if err != nil {
			return err
		}
		f, err := cluster.Take(cmd.Context())
		if err != nil {
			return err
		}
		if *path == "-" {
			return f.Write(cmd.OutOrStdout())
		}
		if err := replacePrivately(*path, f.Write); err != nil {
			return fmt.Errorf("%w; give --%s another path", err, writeFlag)
		}
		summary := backupSummary{*path, len(f.Objects), len(f.IPs), len(f.EgressPlans), len(f.LoadBalancers), len(f.Secrets)}
		return format.Print(cmd.OutOrStdout(), summary, summary.write)
	}
	return cmd
}

// addClusterFlags is for the commands that talk to the API server, and to no agent.
func addClusterFlags(cmd *cobra.Command) (connect func() (*backup.Cluster, error)) {
	var cluster relay.Config
	cluster.AddFlags(cmd.Flags())
	return func() (*backup.Cluster, error) {
		config, err := cluster.Load()
		if err != nil {
			return nil, err
		}
		return backup.Connect(config, cluster.Namespace)
	}
}

// replacePrivately leaves at path either the earlier file or a whole new one, which only its owner can read.
func replacePrivately(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // It is gone once it has been renamed.
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
