package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newGatewaysCommand, newHTTPCommand) }

// proxyReport makes cmd print the list that the proxy serves at path.
func proxyReport[T any](cmd *cobra.Command, path string, namespaceOf func(T) string, write func(io.Writer, []T) error) *cobra.Command {
	format := output.AddFlag(cmd)
	socket := cmd.Flags().String("socket", agentapi.DefaultProxySocket, "the proxy's socket")
	namespace := cmd.Flags().StringP("namespace", "n", "", "show only this namespace")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		items, err := agentapi.Get[[]T](cmd.Context(), agentapi.NewClient(*socket), path)
		if unreachable, ok := errors.AsType[*agentapi.UnreachableError](err); ok {
			return fmt.Errorf(
				"no proxy answers at %s (%w); run this as root on a node, or give --socket the path that 'weft proxy --socket' has",
				*socket, unreachable.Cause)
		} else if err != nil {
			return err
		}
		items = slices.DeleteFunc(items, func(item T) bool { return *namespace != "" && namespaceOf(item) != *namespace })
		return format.Print(cmd.OutOrStdout(), items, func(w io.Writer) error { return write(w, items) })
	}
	return cmd
}

func newGatewaysCommand() *cobra.Command {
	return proxyReport(&cobra.Command{
		Use:   "gateways",
		Short: "List the Gateways and listeners that this node's proxy has",
		Long: `List each listener of each Gateway, as this node's proxy has it.

Every node listens on every Gateway's addresses; traffic arrives at the one that announces them.`,
		Example: "  weft gateways -n shop",
	}, agentapi.GatewaysPath, func(g agentapi.Gateway) string { return g.Namespace }, writeGateways)
}

func writeGateways(w io.Writer, gateways []agentapi.Gateway) error {
	table := output.NewTable("GATEWAY", "ADDRESSES", "LISTENER", "PROTOCOL", "PORT", "HOSTNAME", "ROUTES", "STATE")
	for _, g := range gateways {
		for _, l := range g.Listeners {
			table.Row(g.Namespace+"/"+g.Name, commaList(g.Addresses), l.Name, l.Protocol, strconv.Itoa(int(l.Port)),
				l.Hostname, strconv.Itoa(l.Routes), cmp.Or(l.Reason, g.Reason, "serving"))
		}
	}
	return table.Write(w)
}

func newHTTPCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "http", Short: "Inspect this node's proxy", Args: cobra.NoArgs,
		Example: "  weft http routes\n  weft http explain https://shop.example.com/cart",
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(proxyReport(&cobra.Command{
		Use:   "routes",
		Short: "List the rules in this node's route table",
		Long: `List each rule of each route on each listener, oldest route first, and then the routes' problems.

TLS, TCP and UDP routes are included. The JSON form also has every endpoint and its VPC.`,
		Example: "  weft http routes -n shop",
	}, agentapi.RoutesPath, func(r agentapi.Route) string { return r.Namespace }, writeProxyRoutes), newExplainCommand())
	return cmd
}

func writeProxyRoutes(w io.Writer, routes []agentapi.Route) error {
	rules := output.NewTable("ROUTE", "RULE", "LISTENER", "HOSTNAMES", "MATCHES", "ACTION")
	problems := output.NewTable()
	troubled := false
	for _, route := range routes {
		name := route.Kind + "/" + route.Namespace + "/" + route.Name
		for _, rule := range route.Rules {
			rules.Row(name, rule.Name, rule.Listener, commaList(rule.Hostnames), strings.Join(rule.Matches, " or "), ruleAction(rule))
		}
		for _, text := range route.Problems {
			problems.Row(name, text)
			troubled = true
		}
	}
	if err := rules.Write(w); err != nil || !troubled {
		return err
	}
	return writeSection(w, "Problems:", problems)
}

func ruleAction(rule agentapi.RouteRule) string {
	var backends []string
	for _, backend := range rule.Backends {
		text := fmt.Sprintf("%s (endpoints: %d)", backend.Service, len(backend.Endpoints))
		if backend.Service == "" {
			text = "invalid backend"
		}
		if len(rule.Backends) > 1 {
			text += fmt.Sprintf(" weight %d", backend.Weight)
		}
		backends = append(backends, text)
	}
	return cmp.Or(strings.Join(backends, ", "), rule.Action)
}
