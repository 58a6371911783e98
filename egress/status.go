package egress

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// agentDaemonSet is the workload that keeps the replicas.
const agentDaemonSet = "weft-agent"

const reasonNoEligibleNode = "NoEligibleNode"

// Verdict is what a round concluded about one object. Edited is a copy with the status that it should have.
type Verdict[T kube.Object] struct {
	Object, Edited T
	Problems       problem.List
}

// Statuses returns the status that each gateway should have. conflicts and applyErr are the result of writing the rows.
func (r *Round) Statuses(conflicts problem.List, applyErr error, now metav1.Time) (verdicts []Verdict[*kubeovnv1.VpcEgressGateway]) {
	conflictsOf := conflicts.ByObject()
	for _, planned := range r.gateways {
		g := new(*planned) // This may be asked again, with another result.
		g.problems = slices.Concat(g.problems, conflictsOf[g.ref()])
		// While the northbound database cannot be written, the previous plan stays in force.
		d := r.after[g.storeName()]
		if applyErr != nil {
			d.Gateway = r.previousPlan(g)
		}
		reportBGPFaults(d, "spec.bgpConf", g.report())
		conditions := kube.ProblemConditions(g.problems)
		ready := kubeovnv1.Condition{Type: kube.ConditionReady, Status: metav1.ConditionFalse}
		switch validated := conditions[0]; {
		case validated.Status == metav1.ConditionFalse:
			ready.Reason, ready.Message = validated.Reason, validated.Message
		case d.Gateway.Generation != g.object.Generation:
			ready.Reason, ready.Message = "ReconcileOVNRoutesFailed", fmt.Sprint("the northbound database cannot be written: ", applyErr)
		default:
			ready = r.readiness(g, d)
		}
		status := describe(g, d)
		keepFormerStatus(g, d, &status)
		conditions = slices.Insert(conditions, 0, ready)
		status.Conditions = kube.StampConditions(g.object.Status.Conditions, conditions, g.object.Generation, now)
		status.Ready = ready.Status == metav1.ConditionTrue
		if status.Ready {
			status.Phase = kubeovnv1.PhaseCompleted
		}
		edited := *g.object
		edited.Status = status
		verdicts = append(verdicts, Verdict[*kubeovnv1.VpcEgressGateway]{g.object, &edited, g.problems})
	}
	return verdicts
}

// readiness is true when every egress IP is held by its home node and has its buckets.
func (r *Round) readiness(g *gateway, d store.Document) kubeovnv1.Condition {
	p := d.Gateway
	waiting := func(reason, format string, args ...any) kubeovnv1.Condition {
		message := fmt.Sprintf(format, args...)
		return kubeovnv1.Condition{Type: kube.ConditionReady, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	}
	if len(serving(p.EgressIPs)) < g.ipCount {
		return waiting("Processing", "waiting for addresses")
	}
	for _, egressIP := range serving(p.EgressIPs) {
		holder, home := d.Reports.Holder(egressIP.Index), d.Reports[egressIP.Home]
		switch {
		case egressIP.Home == "":
			for _, replica := range p.Replicas {
				if d.Reports.Broken(replica.Node) {
					fault := d.Reports[replica.Node].Fault
					return waiting(fault.Reason, "node %s: %s", replica.Node, fault.Message)
				}
			}
			return waiting(reasonNoEligibleNode,
				"%d replicas need a node each (%s); lower spec.replicas, admit more nodes, or set spec.podAntiAffinity: Preferred",
				g.ipCount, g.shortage)
		case home != nil && home.Fault.Reason != "":
			return waiting(home.Fault.Reason, "node %s: %s", egressIP.Home, home.Fault.Message)
		case home != nil && holder != "" && holder != egressIP.Home:
			return waiting("ReplicaMoved",
				"node %s holds %s in place of node %s; if this lasts, check that node and its agent",
				holder, cmp.Or(network.Join(egressIP.External), "a share"), egressIP.Home)
		case r.AgentsDown[egressIP.Home]:
			return waiting("AgentNotReady",
				"the agent on node %s is not ready, and no other replica has taken over; see that pod, and admit a second node to stand by",
				egressIP.Home)
		case holder != egressIP.Home || home.Generation != p.Generation || !slices.Contains(p.Buckets, egressIP.Index):
			return waiting("Processing", "waiting for the agent on node %s", egressIP.Home)
		}
	}
	ready := kubeovnv1.Condition{Type: kube.ConditionReady, Status: metav1.ConditionTrue, Reason: "ReconcileSuccess"}
	if g.ipCount == 0 {
		ready.Message = "there are no replicas, so the selected traffic is dropped"
	}
	return ready
}

func describe(g *gateway, d store.Document) kubeovnv1.VpcEgressGatewayStatus {
	status := kubeovnv1.VpcEgressGatewayStatus{
		Phase:         kubeovnv1.PhaseProcessing,
		LabelSelector: "app=vpc-egress-gateway,ovn.kubernetes.io/vpc-egress-gateway=" + g.object.Name,
		Workload:      kubeovnv1.EgressWorkload{APIVersion: "apps/v1", Kind: "DaemonSet", Name: agentDaemonSet},
	}
	if !g.blocked {
		status.Replicas = int32(g.ipCount)
	}
	for _, egressIP := range heldEgressIPs(d) {
		status.InternalIPs = append(status.InternalIPs, network.Join(egressIP.Internal))
		status.ExternalIPs = append(status.ExternalIPs, network.Join(egressIP.External))
		status.Workload.Nodes = append(status.Workload.Nodes, d.Reports.Holder(egressIP.Index))
	}
	slices.Sort(status.Workload.Nodes)
	status.Workload.Nodes = slices.Compact(status.Workload.Nodes)
	return status
}

func heldEgressIPs(d store.Document) []plan.EgressIP {
	unheld := func(egressIP plan.EgressIP) bool { return !d.RunsOn(d.Reports.Holder(egressIP.Index)) }
	return slices.DeleteFunc(serving(d.Gateway.EgressIPs), unheld)
}

// BgpConfStatuses returns the status that each BgpConf should have. It covers only the spec: nodes report on the Secret and the sessions.
func (o Objects) BgpConfStatuses(now metav1.Time) (verdicts []Verdict[*kubeovnv1.BgpConf]) {
	for _, object := range o.BgpConfs {
		edited := object.DeepCopy()
		_, problems := bgpconf.Parse(object)
		edited.Status.Conditions = kube.StampConditions(object.Status.Conditions, readyUnless(problems, ""), object.Generation, now)
		verdicts = append(verdicts, Verdict[*kubeovnv1.BgpConf]{object, edited, problems})
	}
	return verdicts
}
