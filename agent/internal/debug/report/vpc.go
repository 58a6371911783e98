// Package report turns the agent's state into what "weft vpc", "weft routes"
// and "weft pods" print. It does no I/O. Lists are empty rather than nil, so
// that scripts can iterate over the JSON.
package report

import (
	"cmp"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Vpc describes v. subnets is every Subnet object, with a fresher status than the model's.
func Vpc(v *network.Vpc, subnets []*kubeovnv1.Subnet, problems problem.List) agentapi.Vpc {
	report := agentapi.Vpc{
		Name: v.Name, Namespaces: append([]string{}, v.Object.Spec.Namespaces...), Subnets: []agentapi.Subnet{},
		Peers: []string{}, Routes: len(v.Routes), Policies: len(v.Policies),
	}
	objects, used := []problem.Ref{vpcRef(v.Name)}, map[string]int{}
	for _, object := range subnets {
		used[object.Name] = int(max(object.Status.V4UsingIPs, object.Status.V6UsingIPs))
		if cmp.Or(object.Spec.Vpc, network.DefaultVpc) == v.Name {
			objects = append(objects, subnetRef(object.Name))
		}
	}
	for _, s := range v.Subnets {
		report.Subnets = append(report.Subnets, agentapi.Subnet{
			Name: s.Name, CIDRs: s.Prefixes(), Gateways: s.Gateways(), Default: s == v.DefaultSubnet,
			NATOutgoing: s.NATOutgoing, RouteTable: s.RouteTable, Used: used[s.Name],
		})
	}
	for _, peering := range v.Peerings {
		report.Peers = append(report.Peers, peering.Remote)
	}
	report.Problems = about(problems, objects...)
	return report
}

func about(problems problem.List, objects ...problem.Ref) []problem.Problem {
	found := []problem.Problem{}
	for _, p := range problems {
		if slices.Contains(objects, p.Object) {
			found = append(found, p)
		}
	}
	return found
}

func vpcRef(name string) problem.Ref    { return problem.Ref{Kind: "Vpc", Name: name} }
func subnetRef(name string) problem.Ref { return problem.Ref{Kind: "Subnet", Name: name} }
