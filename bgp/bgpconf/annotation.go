package bgpconf

import (
	"strings"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Scope says which nodes announce a Subnet or a pod.
type Scope uint8

// The meanings of the bgp annotation.
const (
	// Unset leaves a pod to follow its Subnet.
	Unset Scope = iota
	Nowhere
	// Local announces pods' addresses, each from its own node.
	Local
	// Cluster announces from every speaker.
	Cluster
)

// ParseScope reads the bgp annotation. A value that it does not know announces nothing.
func ParseScope(annotations map[string]string, report problem.Reporter) Scope {
	switch value := strings.TrimSpace(annotations[network.AnnotationBGP]); value {
	case "":
		return Unset
	case "true", "cluster":
		return Cluster
	case "local":
		return Local
	case "false":
		return Nowhere
	default:
		report.Invalid(network.AnnotationField(network.AnnotationBGP), "InvalidAnnotation",
			`%q is unknown; use "true", cluster, local or "false"`, value)
		return Nowhere
	}
}

// Announceable reports whether addresses in a VPC may be announced, and if not
// says why. A tenant's Subnet can claim any range, and nodes do not route to it.
func Announceable(vpc string, report problem.Reporter) bool {
	if vpc != network.DefaultVpc {
		report.Unsupported(network.AnnotationField(network.AnnotationBGP),
			"is not acted on: nodes route only into the default VPC; use a VpcEgressGateway with bgpConf")
	}
	return vpc == network.DefaultVpc
}

// SubnetScope reads a Subnet's annotations. They are passed apart because a
// Model is not rebuilt for a change to them alone.
func SubnetScope(subnet *network.Subnet, annotations map[string]string, problems *problem.List) Scope {
	report := problems.For(problem.Ref{Kind: "Subnet", Name: subnet.Name})
	scope := ParseScope(annotations, report)
	if scope > Nowhere && !Announceable(subnet.Vpc, report) {
		return Nowhere
	}
	return scope
}
