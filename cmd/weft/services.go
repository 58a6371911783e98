package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

func init() { commands = append(commands, newServicesCommand) }

// backendsListed keeps a row of the list short. Naming a Service shows them all.
const backendsListed = 3

func newServicesCommand() *cobra.Command {
	var vpc, namespace string
	cmd := &cobra.Command{
		Use:   "services [NAMESPACE/NAME]",
		Short: "Show where this node sends each Service's traffic",
		Long: `Show what this node's eBPF maps hold, by Service.

A row is one address and port for one kind of CLIENTS: the pods of a VPC, or
hosts outside. The node itself is in ovn-cluster. A node port has the address
0.0.0.0 or [::]. BACKENDS are those that take new connections here, after every
policy. A row marked "by OVN" is not read from the kernel: it is what the leader
asks of OVN's load balancers. Notes say what was refused, and why.`,
		Example: `  weft services
  weft services shop/web
  weft services --vpc tenant-a -o json`,
		Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: offer(func(ctx context.Context) []string {
			return namesAt(ctx, agentClient(), agentapi.ServicesPath, serviceName)
		}),
	}
	format := output.AddFlag(cmd)
	cmd.Flags().StringVar(&vpc, "vpc", "", "only what the pods of this VPC can call")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "only the Services of this namespace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if vpc != "" {
			if _, err := agentClient().Vpc(cmd.Context(), vpc); err != nil {
				return err
			}
		}
		services, err := agentapi.Get[[]agentapi.Service](cmd.Context(), agentClient(), agentapi.ServicesPath)
		if err != nil {
			return err
		}
		services = slices.DeleteFunc(services, func(s agentapi.Service) bool {
			return namespace != "" && s.Namespace != namespace || len(args) > 0 && args[0] != serviceName(s) && args[0] != s.Name
		})
		if len(args) > 0 && len(services) == 0 {
			return fmt.Errorf(
				"this node holds nothing for a Service %q; "+
					"headless and ExternalName Services are left to DNS, and 'weft services' lists the rest",
				args[0])
		}
		if vpc != "" {
			services = servicesOfVpc(services, vpc)
		}
		return format.Print(cmd.OutOrStdout(), services, func(w io.Writer) error { return writeServices(w, services, len(args) > 0) })
	}
	return cmd
}

func serviceName(s agentapi.Service) string { return strings.Trim(s.Namespace+"/"+s.Name, "/") }

// servicesOfVpc also keeps a Service whose notes say why the VPC cannot call it.
func servicesOfVpc(services []agentapi.Service, vpc string) []agentapi.Service {
	for i, s := range services {
		services[i].Frontends = slices.DeleteFunc(s.Frontends, func(f agentapi.ServiceFrontend) bool { return f.Vpc != vpc })
	}
	return slices.DeleteFunc(services, func(s agentapi.Service) bool {
		return len(s.Frontends) == 0 && !strings.Contains(strings.Join(s.Notes, " "), fmt.Sprintf("Vpc %q", vpc))
	})
}

func writeServices(w io.Writer, services []agentapi.Service, allBackends bool) error {
	table := output.NewTable("SERVICE", "TYPE", "ADDRESS", "CLIENTS", "BACKENDS", "OPTIONS")
	notes := output.NewTable()
	noted := false
	for _, s := range services {
		for _, f := range s.Frontends {
			address := f.Address.String() + "/" + f.Protocol
			table.Row(serviceName(s), f.Type, address, cmp.Or(f.Vpc, "outside"), serviceBackends(f, allBackends), serviceOptions(f))
		}
		for _, note := range s.Notes {
			notes.Row(serviceName(s), note)
			noted = true
		}
	}
	if err := table.Write(w); err != nil || !noted {
		return err
	}
	return writeSection(w, "Notes:", notes)
}

func serviceBackends(f agentapi.ServiceFrontend, all bool) string {
	switch {
	case len(f.Backends) == 0 && f.DropIfEmpty:
		return "none(dropped)"
	case len(f.Backends) == 0:
		return "none(refused)"
	}
	var texts []string
	for i, b := range f.Backends {
		if i == backendsListed && !all {
			texts = append(texts, fmt.Sprint("+", len(f.Backends)-i))
			break
		}
		texts = append(texts, strings.TrimPrefix(b.Pod+"="+b.Address.String(), "="))
	}
	return strings.Join(texts, ",")
}

func serviceOptions(f agentapi.ServiceFrontend) string {
	var options []string
	if len(f.Backends) > 0 && f.Backends[0].Vpc != f.Vpc {
		options = append(options, "into "+f.Backends[0].Vpc)
	}
	if f.KeepSource {
		options = append(options, "local")
	}
	if f.AffinitySeconds > 0 {
		options = append(options, fmt.Sprintf("affinity %ds", f.AffinitySeconds))
	}
	if len(f.SourceRanges) > 0 {
		options = append(options, "only from "+commaList(f.SourceRanges))
	}
	if f.ServedBy == "ovn" {
		options = append(options, "by OVN")
	}
	return strings.Join(options, "; ")
}
