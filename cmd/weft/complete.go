package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

const completionTimeout = 5 * time.Second

// remoteCompletion is the context key of the cobra.CompletionFunc that kubectl-weft uses in place of the node's sockets.
type remoteCompletion struct{}

// offer completes with the names that list finds on the node. Without an agent there is nothing to offer, and no error to show.
func offer(list func(context.Context) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if remote, ok := cmd.Context().Value(remoteCompletion{}).(cobra.CompletionFunc); ok {
			return remote(cmd, args, typed)
		}
		return offerHere(list)(cmd, args, typed)
	}
}

func offerHere(list func(context.Context) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names := slices.DeleteFunc(list(ctx), func(name string) bool {
			return name == "" || !strings.HasPrefix(name, typed) || output.Escape(name) != name
		})
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// namesAt names each item of the list that client serves at path.
func namesAt[T any](ctx context.Context, client *agentapi.Client, path string, name func(T) string) (names []string) {
	items, _ := agentapi.Get[[]T](ctx, client, path)
	for _, item := range items {
		names = append(names, name(item))
	}
	return names
}

func proxyClient() *agentapi.Client { return agentapi.NewClient(agentapi.DefaultProxySocket) }

var (
	// completePod offers this node's pods, as NAMESPACE/POD.
	completePod = offer(func(ctx context.Context) []string {
		return namesAt(ctx, agentClient(), "/v1/pods", func(p agentapi.Pod) string { return p.Namespace + "/" + p.Name })
	})
	completeEgress = offer(func(ctx context.Context) []string {
		return namesAt(ctx, agentClient(), agentapi.EgressPath, func(g agentapi.EgressGateway) string { return g.Name })
	})
	completeGateway = offer(func(ctx context.Context) []string {
		return namesAt(ctx, proxyClient(), agentapi.GatewaysPath, func(g agentapi.Gateway) string { return g.Namespace + "/" + g.Name })
	})
	// completeNamespace offers the namespaces in which the node knows of something.
	completeNamespace = offer(func(ctx context.Context) []string {
		return slices.Concat(
			namesAt(ctx, agentClient(), "/v1/pods", func(p agentapi.Pod) string { return p.Namespace }),
			namesAt(ctx, agentClient(), agentapi.EgressPath, func(g agentapi.EgressGateway) string { return g.Namespace }),
			namesAt(ctx, proxyClient(), agentapi.GatewaysPath, func(g agentapi.Gateway) string { return g.Namespace }),
			namesAt(ctx, proxyClient(), agentapi.RoutesPath, func(r agentapi.Route) string { return r.Namespace }))
	})
	completeVpcFlag = offer(func(ctx context.Context) []string {
		return namesAt(ctx, agentClient(), "/v1/vpcs", func(v agentapi.Vpc) string { return v.Name })
	})
)

// objectFlags name the same kind of object in every command that has them.
var objectFlags = map[string]cobra.CompletionFunc{
	"namespace": completeNamespace, "vpc": completeVpcFlag, "pod": completePod, "gateway": completeGateway,
}
