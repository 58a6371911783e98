package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newCaptureCommand) }

// capture is one run of the command.
type capture struct {
	agentapi.CaptureRequest
	path     string
	count    uint
	duration time.Duration

	file     *os.File
	pcap     *pcapgo.Writer
	captured uint
	missed   uint64
}

func newCaptureCommand() *cobra.Command {
	var c capture
	cmd := &cobra.Command{
		Use:   "capture NAMESPACE/POD",
		Short: "Write a pod's packets as pcap",
		Long: `Write the packets of a pod on this node as pcap, to a file or to standard output.

They are copied at the pod's own interface, so the fast path's are there too, and a
Service has the address that the pod uses. The pod needs no tools and no privileges.
What is dropped on its way to the pod never shows: 'weft flows' lists that.`,
		Example: `  weft capture shop/web --write web.pcap --duration 30s
  weft capture shop/web --count 100 --snap-length 128 --write web.pcap
  weft capture shop/web | tcpdump -nr - port 80`,
		Args: cobra.ExactArgs(1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return completePod(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			c.Pod = qualifiedPod(args[0])
			return c.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.path, "write", "w", "-", "the file to write, or - for standard output")
	flags.UintVarP(&c.count, "count", "c", 0, "stop after this many packets")
	flags.DurationVar(&c.duration, "duration", 0, "stop after this long")
	flags.IntVarP(&c.SnapLength, "snap-length", "s", agentapi.MaxSnapLength, "the most bytes to keep of each packet")
	return cmd
}

func (c *capture) run(ctx context.Context, stdout, stderr io.Writer) error {
	switch {
	case c.path == "-" && output.IsTerminal(stdout):
		return errors.New("pcap is not for a terminal; add --write FILE, or pipe it into 'tcpdump -nr -'")
	case c.duration < 0:
		return fmt.Errorf("--duration: %s is negative; leave it out to capture until interrupted", c.duration)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err := agentClient().Capture(ctx, c.CaptureRequest, func(frame agentapi.CapturedFrame) error {
		if c.pcap == nil {
			if c.duration > 0 {
				time.AfterFunc(c.duration, stop)
			}
			return c.begin(stdout, stderr)
		}
		c.captured++
		c.missed = frame.Missed
		if c.captured == c.count {
			stop()
		}
		info := gopacket.CaptureInfo{Timestamp: frame.Time, CaptureLength: len(frame.Data), Length: frame.Length}
		return c.pcap.WritePacket(info, frame.Data)
	})
	if c.file != nil {
		err = errors.Join(err, c.file.Close())
	}
	if c.pcap != nil {
		fmt.Fprintf(stderr, "%d packets captured, %d missed\n", c.captured, c.missed)
	}
	return err
}

// begin runs only once the agent has accepted the capture, so that a mistyped pod name does not overwrite an earlier file.
func (c *capture) begin(w, stderr io.Writer) (err error) {
	if c.path != "-" {
		// Packets hold tenants' secrets.
		c.file, err = os.OpenFile(c.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return fmt.Errorf("--write: %w", err)
		}
		w = c.file
	}
	c.pcap = pcapgo.NewWriter(w)
	fmt.Fprintf(stderr, "Capturing the packets of %s\n", output.Escape(c.Pod))
	return c.pcap.WriteFileHeader(uint32(c.SnapLength), layers.LinkTypeEthernet)
}
