package leader

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/agent/internal/leader/ipam"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// usageInterval spaces out the writes of address counts, which every node's watch receives.
const usageInterval = time.Second

// statusReport is one round of status writing.
type statusReport struct {
	*networks
	book      *ipam.Book
	conflicts map[problem.Ref]problem.List
	// found holds the Features' problems.
	found          map[problem.Ref]problem.List
	activeGateways map[string]string
	applyErr       error
	now            metav1.Time
	// seen becomes the next round's announced.
	seen map[types.UID]problem.List
	// stillSettled becomes the next round's settled.
	stillSettled map[types.UID]statusInputs
	nodes        func() []*corev1.Node
	// usageWritten and usageWaiting say whether a write of counts alone was made or put off.
	usageWritten, usageWaiting bool
}

func (n *networks) report(pass *controlplane.Pass, book *ipam.Book, applyErr error) {
	n.createDefaults()
	r := &statusReport{
		networks: n, book: book, conflicts: pass.Conflicts.ByObject(), applyErr: applyErr,
		found: pass.Problems.ByObject(), activeGateways: pass.ActiveGateways, now: metav1.Now(), seen: map[types.UID]problem.List{},
		stillSettled: make(map[types.UID]statusInputs, len(n.settled)), nodes: sync.OnceValue(n.term.Nodes.List),
	}
	for _, vpc := range n.term.Vpcs.List() {
		r.reportVpc(vpc)
	}
	for _, subnet := range n.term.Subnets.List() {
		r.reportSubnet(subnet)
	}
	for _, pool := range n.term.IPPools.List() {
		r.reportPool(pool)
	}
	n.announced, n.settled = r.seen, r.stillSettled
	if r.usageWritten {
		n.usageDue = r.now.Add(usageInterval)
	}
	if r.usageWaiting {
		if n.usageTimer != nil {
			n.usageTimer.Stop()
		}
		n.usageTimer = time.AfterFunc(time.Until(n.usageDue), n.term.Wake)
	}
}

// current reports whether object can be reported on in this round.
func (r *statusReport) current(object kube.Object) bool {
	r.seen[object.GetUID()] = r.announced[object.GetUID()]
	return r.resolved(object)
}

func (r *statusReport) problemsOf(kind string, object kube.Object) problem.List {
	ref := problem.Ref{Kind: kind, Name: object.GetName()}
	return slices.Concat(r.problems[ref], r.found[ref], r.conflicts[ref])
}

// conditions returns an object's conditions, and announces its problems if they are new.
// waitsFor says what keeps a deleted object.
func (r *statusReport) conditions(kind string, object kube.Object, current []kubeovnv1.Condition, waitsFor string) []kubeovnv1.Condition {
	problems := r.problemsOf(kind, object)
	want := kube.ProblemConditions(problems)
	ready := kubeovnv1.Condition{Type: kube.ConditionReady, Status: metav1.ConditionFalse}
	switch validated := want[0]; {
	case validated.Status == metav1.ConditionFalse:
		ready.Reason, ready.Message = validated.Reason, validated.Message
	case object.GetDeletionTimestamp() != nil:
		ready.Reason, ready.Message = "InUse", "deletion waits until "+waitsFor
	case r.applyErr != nil:
		// What OVN already has goes on working while its database is away.
		if slices.ContainsFunc(current, func(c kubeovnv1.Condition) bool {
			return c.Type == kube.ConditionReady && c.ObservedGeneration == object.GetGeneration()
		}) {
			return current
		}
		ready.Reason, ready.Message = "NorthboundUnavailable", r.applyErr.Error()
	default:
		ready.Status, ready.Reason = metav1.ConditionTrue, "Applied"
	}
	stamped := kube.StampConditions(current, append([]kubeovnv1.Condition{ready}, want...), object.GetGeneration(), r.now)
	if !equality.Semantic.DeepEqual(stamped, current) && !slices.Equal(problems, r.announced[object.GetUID()]) {
		r.term.Announce(object, problems)
	}
	r.seen[object.GetUID()] = problems
	return stamped
}

func (r *statusReport) reportVpc(object *kubeovnv1.Vpc) {
	if !r.current(object) {
		return
	}
	v := r.model.Vpcs[object.Name]
	bfdPort := describeBFDPort(v.BFDPort, r.nodes)
	inputs := statusInputs{object: object, version: r.vpcs[v.Name].version, problems: r.problemsOf("Vpc", object), nodes: bfdPort.Nodes}
	if !r.takeUp(inputs) {
		return
	}
	client, edited := r.term.Kube.Vpcs(), object.DeepCopy()
	controlplane.SetFinalizers(edited, v.IsDefault(), len(v.Subnets) > 0)
	if updateIfChanged(r.term, "Vpc", client.Update, object, edited) {
		return
	}
	edited.Status.Conditions = r.conditions("Vpc", object, object.Status.Conditions, "its Subnets are deleted")
	if r.applyErr == nil {
		describeVpc(&edited.Status, v)
		describeExternals(&edited.Status, v)
		edited.Status.BFDPort = bfdPort
		edited.Status.Standby = len(r.conflicts[problem.Ref{Kind: "Vpc", Name: v.Name}]) == 0
	}
	updateIfChanged(r.term, "Vpc", client.UpdateStatus, object, edited)
}

func describeVpc(status *kubeovnv1.VpcStatus, v *network.Vpc) {
	status.Default, status.Router, status.AppliedPolicyRoutes = v.IsDefault(), v.Name, v.AppliedPolicies
	status.DefaultLogicalSwitch, status.Subnets, status.VpcPeerings = "", nil, nil
	if v.DefaultSubnet != nil {
		status.DefaultLogicalSwitch = v.DefaultSubnet.Name
	}
	for _, s := range v.Subnets {
		if !s.Deleting() {
			status.Subnets = append(status.Subnets, s.Name)
		}
	}
	for _, p := range v.Object.Spec.VpcPeerings {
		status.VpcPeerings = append(status.VpcPeerings, p.RemoteVpc)
	}
	names := func(protocol corev1.Protocol) (plain, session string) {
		return network.BalancerName(v.Name, protocol, 0), network.BalancerName(v.Name, protocol, network.DefaultAffinitySeconds)
	}
	status.TCPLoadBalancer, status.TCPSessionLoadBalancer = names(corev1.ProtocolTCP)
	status.UDPLoadBalancer, status.UDPSessionLoadBalancer = names(corev1.ProtocolUDP)
	status.SCTPLoadBalancer, status.SCTPSessionLoadBalancer = names(corev1.ProtocolSCTP)
}

func (r *statusReport) reportSubnet(object *kubeovnv1.Subnet) {
	if !r.current(object) {
		return
	}
	s := r.model.Subnets[object.Name]
	inputs := statusInputs{
		object: object, version: r.version, problems: r.problemsOf("Subnet", object),
		held: r.book.Held(object.Name), nodes: []string{r.activeGateways[object.Name]},
	}
	if s != nil && !s.External {
		inputs.version = r.vpcs[s.Vpc].version
	}
	if !r.takeUp(inputs) {
		return
	}
	client, edited := r.term.Kube.Subnets(), object.DeepCopy()
	controlplane.SetFinalizers(edited, object.Name == network.DefaultSubnet || object.Name == network.JoinSubnet, r.book.Occupied(object.Name))
	if s != nil && !s.Deleting() {
		completeSpec(edited, s)
	}
	if updateIfChanged(r.term, "Subnet", client.Update, object, edited) {
		return
	}
	status := &edited.Status
	status.Conditions = r.conditions("Subnet", object, object.Status.Conditions, "its pods are deleted")
	status.ActivateGateway = r.activeGateways[object.Name]
	var v4, v6 ipam.Usage
	status.Applied = nil
	if s != nil {
		status.Applied = s.Applied()
		v4, v6 = r.book.Usage(s, nil)
	}
	// Whether any address is in use decides which edits are allowed, so that cannot wait.
	urgent := !equality.Semantic.DeepEqual(object.Status, *status) || network.InUse(object) != (v4.Used+v6.Used > 0)
	status.V4UsingIPs, status.V4UsingIPRange, status.V4AvailableIPs, status.V4AvailableIPRange = v4.Used, v4.UsedRanges, v4.Free, v4.FreeRanges
	status.V6UsingIPs, status.V6UsingIPRange, status.V6AvailableIPs, status.V6AvailableIPRange = v6.Used, v6.UsedRanges, v6.Free, v6.FreeRanges
	if urgent || !equality.Semantic.DeepEqual(object.Status, *status) && r.mayWriteUsage(object) {
		updateIfChanged(r.term, "Subnet", client.UpdateStatus, object, edited)
	}
}

func (r *statusReport) mayWriteUsage(object kube.Object) bool {
	due := !r.now.Time.Before(r.usageDue)
	r.usageWritten, r.usageWaiting = due, !due
	if !due {
		delete(r.stillSettled, object.GetUID())
	}
	return due
}

func (r *statusReport) reportPool(object *kubeovnv1.IPPool) {
	if !r.current(object) {
		return
	}
	inputs := statusInputs{
		object: object, version: r.version, problems: r.problemsOf("IPPool", object),
		held: r.book.Held(cmp.Or(object.Spec.Subnet, network.DefaultSubnet)),
	}
	if !r.takeUp(inputs) {
		return
	}
	client, edited := r.term.Kube.IPPools(), object.DeepCopy()
	if object.DeletionTimestamp != nil {
		controlplane.SetFinalizers(edited, false, false)
		updateIfChanged(r.term, "IPPool", client.Update, object, edited)
		return
	}
	status := &edited.Status
	status.Conditions = r.conditions("IPPool", object, object.Status.Conditions, "")
	var v4, v6 ipam.Usage
	if pool := r.model.Pools[object.Name]; pool != nil {
		v4, v6 = r.book.Usage(r.model.Subnets[pool.Subnet], pool)
	}
	urgent := !equality.Semantic.DeepEqual(object.Status, *status)
	status.V4UsingIPs, status.V4UsingIPRange, status.V4AvailableIPs, status.V4AvailableIPRange = v4.Used, v4.UsedRanges, v4.Free, v4.FreeRanges
	status.V6UsingIPs, status.V6UsingIPRange, status.V6AvailableIPs, status.V6AvailableIPRange = v6.Used, v6.UsedRanges, v6.Free, v6.FreeRanges
	if urgent || !equality.Semantic.DeepEqual(object.Status, *status) && r.mayWriteUsage(object) {
		updateIfChanged(r.term, "IPPool", client.UpdateStatus, object, edited)
	}
}
