package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/cmd/weft/internal/relay"
	"github.com/weftnet/weft/internal/version"
)

// Under these names the binary is kubectl's plugin, and that plugin's completion.
const (
	pluginName           = "kubectl-weft"
	pluginCompletionName = "kubectl_complete-weft"
)

// plugin has the command tree of weft, and sends each command to a node.
type plugin struct {
	args     []string
	cluster  relay.Config
	node     string
	allNodes bool
	// flags are the plugin's own, which the node does not get.
	flags *pflag.FlagSet
}

// becomePlugin turns root into the plugin, and returns the context to run it with.
func becomePlugin(ctx context.Context, root *cobra.Command, args []string) context.Context {
	root.Use = pluginName
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl weft"}
	root.Long = root.Short + `.

Each command runs in the agent's pod on one node: that of --node, or else that of
the first pod named, or else the first that is ready. Files stay on this machine.`
	p := &plugin{args: args, flags: root.PersistentFlags()}
	p.flags.StringVar(&p.node, "node", "", "the node to run on")
	p.flags.BoolVar(&p.allNodes, "all-nodes", false, "run on every node in turn")
	p.cluster.AddFlags(p.flags)
	for _, cmd := range root.Commands() {
		if isDaemon(cmd) || cmd.Name() == uninstallName || cmd.Name() == setupName {
			root.RemoveCommand(cmd)
		}
	}
	walk(root, p.adopt)
	return p.addCompletion(ctx, root)
}

func isDaemon(cmd *cobra.Command) bool { return cmd.Name() == "agent" || cmd.Name() == "proxy" }

func (p *plugin) adopt(cmd *cobra.Command) {
	cmd.Example = strings.ReplaceAll(cmd.Example, "  weft ", "  kubectl weft ")
	local := cmd.RunE
	if local == nil || cmd.HasSubCommands() || slices.Contains([]string{"check", "backup", "restore"}, cmd.Name()) {
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("filename") {
			return local(cmd, args)
		}
		if cmd.Flags().Changed(preflightFlag) {
			return errors.New("--preflight needs no agent; copy weft to the node, and run 'weft doctor --preflight' there as root")
		}
		if cmd.Name() == "version" {
			fmt.Fprintln(cmd.ErrOrStderr(), pluginName, version.Version)
		}
		return p.run(cmd, args)
	}
}

func (p *plugin) run(cmd *cobra.Command, args []string) error {
	line, err := p.commandLine(cmd)
	if err != nil {
		return err
	}
	cluster, err := relay.Connect(p.cluster)
	if err != nil {
		return err
	}
	agents, err := p.chooseAgents(cmd, cluster, podsNamed(cmd, args))
	if err != nil {
		return err
	}
	var outcome error
	for _, agent := range agents {
		if cmd.Context().Err() != nil {
			break
		}
		if p.node == "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "On %s:\n", output.Escape(agent.Node))
		}
		if err := p.runOn(cmd, cluster, agent, line); err != nil {
			outcome = errReported
			if !errors.Is(err, relay.ErrFailed) {
				printError(cmd.ErrOrStderr(), err)
			}
		}
	}
	return outcome
}

// commandLine is what the user typed, less the plugin's flags, with any file replaced by standard output.
func (p *plugin) commandLine(cmd *cobra.Command) ([]string, error) {
	_, typed, err := cmd.Root().Find(p.args)
	if err != nil {
		return nil, err
	}
	var line []string
	for at := cmd; at.HasParent(); at = at.Parent() {
		line = slices.Insert(line, 0, at.Name())
	}
	err = cmd.Flags().ParseAll(typed, func(flag *pflag.Flag, value string) error {
		if p.flags.Lookup(flag.Name) != flag && flag.Name != writeFlag {
			line = append(line, "--"+flag.Name+"="+value)
		}
		return nil
	})
	if flagValue(cmd, writeFlag) != "" {
		line = append(line, "--"+writeFlag+"=-")
	}
	return slices.Concat(line, []string{"--"}, cmd.Flags().Args()), err
}

func flagValue(cmd *cobra.Command, name string) string {
	if flag := cmd.Flags().Lookup(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

func (p *plugin) chooseAgents(cmd *cobra.Command, cluster *relay.Cluster, pods []podName) (relay.Agents, error) {
	if p.allNodes && (p.node != "" || len(pods) > 0 || cmd.Flags().Changed("follow") || flagValue(cmd, writeFlag) == "-") {
		return nil, errors.New("--all-nodes does not go with --node, a pod, --follow or --write -; leave one out")
	}
	agents, err := cluster.Agents(cmd.Context())
	if err != nil || p.allNodes {
		return agents, err
	}
	node, err := firstNode(cmd.Context(), cluster, p.node, pods)
	if err != nil {
		return nil, err
	}
	agent, err := agents.On(node)
	return relay.Agents{agent}, err
}

func firstNode(ctx context.Context, cluster *relay.Cluster, node string, pods []podName) (_ string, err error) {
	for i := 0; node == "" && err == nil && i < len(pods); i++ {
		if pods[i].namespace == "node" { // as in "weft trace node/NAME"
			return pods[i].name, nil
		}
		node, err = cluster.NodeOf(ctx, pods[i].namespace, pods[i].name)
	}
	return node, err
}

func (p *plugin) runOn(cmd *cobra.Command, cluster *relay.Cluster, agent relay.Agent, line []string) error {
	run := func(out io.Writer) error {
		return cluster.Run(cmd.Context(), agent, slices.Concat([]string{"weft", relayedFor(out)}, line), out, cmd.ErrOrStderr())
	}
	path := cmp.Or(flagValue(cmd, writeFlag), "-")
	if p.allNodes && path != "-" {
		path = filepath.Join(filepath.Dir(path), agent.Node+"-"+filepath.Base(path))
	}
	return writeTo(cmd, path, run)
}
