package check

import (
	"k8s.io/apimachinery/pkg/util/validation"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

func init() { checkers = append(checkers, checkSchemaRules) }

// checkSchemaRules applies those rules of the CRDs that no translator repeats,
// because in a cluster the API server has already enforced them.
func checkSchemaRules(r *run) {
	for _, gateway := range decodeAll[kubeovnv1.VpcEgressGateway](r, kubeovnv1.SchemeGroupVersion) {
		if len(validation.IsDNS1123Subdomain(gateway.Spec.Prefix+"a")) > 0 {
			r.problems.For(problem.Ref{Kind: "VpcEgressGateway", Namespace: gateway.Namespace, Name: gateway.Name}).Invalid(
				"spec.prefix", "InvalidName", `%q cannot start a name; use lower-case letters, digits and "-" (it is not a network prefix)`, gateway.Spec.Prefix)
		}
	}
}
