package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
)

// kubectl-weft puts one of these first on the node's command line, to say what reads the output.
const (
	relayedPrefix     = "--relayed="
	relayedToPipe     = relayedPrefix + "pipe"
	relayedToTerminal = relayedPrefix + "terminal"
	relayedToColour   = relayedPrefix + "colour"
)

func relayedFor(w io.Writer) string {
	switch {
	case output.HasColour(w):
		return relayedToColour
	case output.IsTerminal(w):
		return relayedToTerminal
	}
	return relayedToPipe
}

// serveRelayed prepares root for kubectl-weft, which stops a command by closing its standard input.
func serveRelayed(ctx context.Context, root *cobra.Command, reader string) context.Context {
	if reader != relayedToPipe {
		root.SetOut(output.Terminal{Writer: os.Stdout, Colour: reader == relayedToColour})
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
	}()
	return ctx
}
