package main

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weftnet/weft/cmd/weft/internal/relay"
)

// takesPods lists the commands whose arguments may be pods.
var takesPods = []string{"trace", "capture"}

type podName struct{ namespace, name string }

// podsNamed returns what in a command line could be a pod, in order.
func podsNamed(cmd *cobra.Command, args []string) (pods []podName) {
	if !slices.Contains(takesPods, cmd.Name()) {
		args = nil
	}
	for _, text := range append(slices.Clip(args), flagValue(cmd, "pod")) {
		if pod, ok := parsePodName(text, cmp.Or(flagValue(cmd, "namespace"), "default")); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// parsePodName reads [pod/][NAMESPACE/]NAME[:PORT].
func parsePodName(text, namespace string) (podName, bool) {
	if _, err := netip.ParseAddr(text); err == nil {
		return podName{}, false
	}
	text, _, _ = strings.Cut(strings.TrimPrefix(text, "pod/"), ":")
	pod := podName{namespace, text}
	if before, after, qualified := strings.Cut(text, "/"); qualified {
		pod = podName{before, after}
	}
	_, notAddress := netip.ParseAddr(text)
	return pod, notAddress != nil && len(validation.IsDNS1123Label(pod.namespace))+len(validation.IsDNS1123Subdomain(pod.name)) == 0
}

// addCompletion takes nodes and pods from the API server, and asks an agent for the names of anything else.
func (p *plugin) addCompletion(ctx context.Context, root *cobra.Command) context.Context {
	_ = root.RegisterFlagCompletionFunc("node", p.offer(func(ctx context.Context, cluster *relay.Cluster) []string { // The flag exists.
		agents, _ := cluster.Agents(ctx)
		return agents.Nodes()
	}))
	pods := p.offer(func(ctx context.Context, cluster *relay.Cluster) []string {
		namespace, _, qualified := strings.Cut(p.args[len(p.args)-1], "/")
		if !qualified || len(validation.IsDNS1123Label(namespace)) > 0 {
			namespace = ""
		}
		names, _ := cluster.Pods(ctx, namespace)
		return names
	})
	remote := func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(p.args) > 1 && p.args[len(p.args)-2] == "--pod" {
			return pods(cmd, args, typed)
		}
		return p.offer(p.relayCompletion)(cmd, args, typed)
	}
	for _, cmd := range root.Commands() {
		if slices.Contains(takesPods, cmd.Name()) {
			cmd.ValidArgsFunction = pods
		}
	}
	return context.WithValue(ctx, remoteCompletion{}, remote)
}

func (p *plugin) offer(list func(context.Context, *relay.Cluster) []string) cobra.CompletionFunc {
	return offerHere(func(ctx context.Context) []string {
		cluster, err := relay.Connect(p.cluster)
		if err != nil {
			return nil
		}
		return list(ctx, cluster)
	})
}

func (p *plugin) relayCompletion(ctx context.Context, cluster *relay.Cluster) []string {
	line := []string{"weft"}
	for i := 0; i < len(p.args); i++ {
		name, _, hasValue := strings.Cut(strings.TrimPrefix(p.args[i], "--"), "=")
		if flag := p.flags.Lookup(name); flag == nil || !strings.HasPrefix(p.args[i], "--") {
			line = append(line, p.args[i])
		} else if !hasValue && flag.NoOptDefVal == "" {
			i++
		}
	}
	agents, _ := cluster.Agents(ctx)
	agent, err := agents.On(p.node)
	var names, remarks strings.Builder
	if err != nil || cluster.Run(ctx, agent, line, &names, &remarks) != nil {
		return nil
	}
	return slices.DeleteFunc(strings.Fields(names.String()), func(name string) bool { return name[0] == ':' })
}
