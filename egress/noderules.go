package egress

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/klog/v2"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// nodeRules says which nodes may run a gateway's replicas, as the scheduler would for a pod.
type nodeRules struct {
	// terms are alternatives. With none, any node will do.
	terms       []nodeTerm
	tolerations []corev1.Toleration
	// field is where terms come from, if not spec.nodeSelector.
	field string
	// share lets a node be home to several egress IPs.
	share bool
	// anyTaint tolerates every taint. A cordon still counts.
	anyTaint bool
	// preferred nodes are chosen first, in this order.
	preferred []string
}

type nodeTerm struct {
	labels labels.Selector
	names  []corev1.NodeSelectorRequirement
}

var nodeOperators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpIn: selection.In, corev1.NodeSelectorOpNotIn: selection.NotIn,
	corev1.NodeSelectorOpExists: selection.Exists, corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt: selection.GreaterThan, corev1.NodeSelectorOpLt: selection.LessThan,
}

func resolveNodeRules(spec kubeovnv1.VpcEgressGatewaySpec, report problem.Reporter) nodeRules {
	rules := nodeRules{tolerations: spec.Tolerations, share: spec.PodAntiAffinity == kubeovnv1.AntiAffinityPreferred}
	if !slices.Contains([]string{"", kubeovnv1.AntiAffinityRequired, kubeovnv1.AntiAffinityPreferred}, spec.PodAntiAffinity) {
		report.Invalid("spec.podAntiAffinity", "InvalidAntiAffinity", "%q is unknown; use Required or Preferred", spec.PodAntiAffinity)
	}
	for i, entry := range spec.NodeSelector {
		rules.terms = append(rules.terms, resolveNodeTerm(entry, fmt.Sprintf("spec.nodeSelector[%d]", i), report))
	}
	for i, toleration := range spec.Tolerations {
		at := fmt.Sprintf("spec.tolerations[%d]", i)
		if !slices.Contains([]corev1.TolerationOperator{"", corev1.TolerationOpEqual, corev1.TolerationOpExists}, toleration.Operator) {
			report.Invalid(at+".operator", "InvalidToleration", "%q is unknown; use Equal or Exists", toleration.Operator)
		}
		if toleration.TolerationSeconds != nil {
			report.Unsupported(at+".tolerationSeconds", "is not acted on: the taint is tolerated for as long as the node is ready")
		}
	}
	return rules
}

func resolveNodeTerm(entry kubeovnv1.EgressNodeSelector, field string, report problem.Reporter) nodeTerm {
	const reason = "InvalidNodeSelector"
	selector, err := labels.ValidatedSelectorFromSet(entry.MatchLabels)
	if err != nil {
		report.Invalid(field+".matchLabels", reason, "%v", err)
		selector = labels.Nothing()
	}
	for i, expression := range entry.MatchExpressions {
		at := fmt.Sprintf("%s.matchExpressions[%d]", field, i)
		operator, known := nodeOperators[expression.Operator]
		switch requirement, err := labels.NewRequirement(expression.Key, operator, expression.Values); {
		case !known:
			report.Invalid(at+".operator", reason, "%q is unknown; use In, NotIn, Exists, DoesNotExist, Gt or Lt", expression.Operator)
		case err != nil:
			report.Invalid(at, reason, "%v", err)
		default:
			selector = selector.Add(*requirement)
		}
	}
	for i, match := range entry.MatchFields {
		inOrNotIn := match.Operator == corev1.NodeSelectorOpIn || match.Operator == corev1.NodeSelectorOpNotIn
		if match.Key != metav1.ObjectNameField || !inOrNotIn {
			report.Invalid(fmt.Sprintf("%s.matchFields[%d]", field, i), reason, "use the key metadata.name with the operator In or NotIn")
		}
	}
	return nodeTerm{labels: selector, names: entry.MatchFields}
}

func (t nodeTerm) matches(node *corev1.Node) bool {
	return t.labels.Matches(labels.Set(node.Labels)) && !slices.ContainsFunc(t.names, func(r corev1.NodeSelectorRequirement) bool {
		return slices.Contains(r.Values, node.Name) != (r.Operator == corev1.NodeSelectorOpIn)
	})
}

func (r nodeRules) selects(node *corev1.Node) bool {
	return len(r.terms) == 0 || slices.ContainsFunc(r.terms, func(t nodeTerm) bool { return t.matches(node) })
}

// objection says why a node may not run a replica, or is empty. A NoSchedule
// taint keeps new replicas off; a cordon also moves those already there.
func (r nodeRules) objection(node *corev1.Node, alreadyThere bool) string {
	tolerated := func(taint corev1.Taint) bool {
		return slices.ContainsFunc(r.tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(klog.Background(), &taint, false)
		})
	}
	switch {
	case !r.selects(node):
		return "not matched by " + cmp.Or(r.field, "spec.nodeSelector")
	case !isReady(node):
		return "not ready"
	case node.Spec.Unschedulable && !tolerated(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return "cordoned"
	}
	for _, taint := range node.Spec.Taints {
		binding := taint.Effect == corev1.TaintEffectNoExecute || (taint.Effect == corev1.TaintEffectNoSchedule && !alreadyThere)
		if binding && !r.anyTaint && !tolerated(taint) {
			return "tainted with " + taint.Key
		}
	}
	return ""
}

func isReady(node *corev1.Node) bool {
	return node.DeletionTimestamp == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
