package check

import (
	"k8s.io/apimachinery/pkg/util/validation"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

func init() { checkers = append(checkers, checkGatewayPrefixes) }

// checkGatewayPrefixes words one rule of the schema better than its pattern does: the field is often taken for a CIDR.
func checkGatewayPrefixes(r *run) {
	for _, gateway := range decodeAll[kubeovnv1.VpcEgressGateway](r, kubeovnv1.SchemeGroupVersion) {
		report := r.problems.For(problem.Ref{Kind: "VpcEgressGateway", Namespace: gateway.Namespace, Name: gateway.Name})
		if prefix := gateway.Spec.Prefix; len(validation.IsDNS1123Subdomain(prefix+"a")) > 0 {
			report.Invalid("spec.prefix", "InvalidName",
				`%q cannot start a name; use lower-case letters, digits and "-" (it is not a network prefix)`, prefix)
		}
	}
}
