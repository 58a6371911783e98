package bgp

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// annotated finds the Subnets and pods with the bgp annotation. That takes the
// whole cluster's pods, so they are watched only while the node is a speaker.
type annotated struct {
	config Config
	wake   func()

	pods    *kube.Cache[*corev1.Pod]
	records *kube.Cache[*kubeovnv1.IP]
	// withAnnotation lists the pods that have it, under the empty key.
	withAnnotation func(string) []*corev1.Pod
	stop           context.CancelFunc // nil while not watching
}

func (a *annotated) routes(ctx context.Context, isSpeaker bool) (routes []Route, problems []string, synced bool) {
	switch {
	case isSpeaker && a.stop == nil:
		a.watch(ctx)
	case !isSpeaker && a.stop != nil:
		a.stop()
		*a = annotated{config: a.config, wake: a.wake}
	}
	if !isSpeaker {
		return nil, nil, true
	}
	if !a.pods.HasSynced() || !a.records.HasSynced() {
		return nil, nil, false
	}
	model, _ := a.config.View.Model()
	subnets, pods := a.config.View.Subnets.List(), a.withAnnotation("")
	if slices.ContainsFunc(subnets, func(s *kubeovnv1.Subnet) bool { return isAnnotated(s) }) {
		pods = a.pods.List()
	}
	routes, found := annotatedRoutes(model, subnets, a.config.NodeName, pods, a.record)
	for _, p := range found {
		problems = append(problems, p.Error())
	}
	return routes, problems, true
}

func (a *annotated) watch(ctx context.Context) {
	ctx, a.stop = context.WithCancel(ctx)
	shared := a.config.Kube.Informers
	// A pod is announced only once it can answer.
	a.pods = shared.Pods(ctx).Where(func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	a.withAnnotation = a.pods.Index("bgp", func(pod *corev1.Pod) []string {
		if isAnnotated(pod) {
			return []string{""}
		}
		return nil
	})
	a.records = shared.IPs(ctx)
	notify(ctx, a.pods, a.wake)
	notify(ctx, a.records, a.wake)
}

func isAnnotated(object metav1.Object) bool {
	_, found := object.GetAnnotations()[network.AnnotationBGP]
	return found
}

// record returns a pod's addresses as the leader gave them, or nil. The pod's
// own annotations are not asked, since its owner can edit those.
func (a *annotated) record(pod *corev1.Pod) *network.Record {
	object, found := a.records.Get("", network.PodRecordName(pod.Namespace, pod.Name))
	if !found {
		return nil
	}
	record, err := network.DecodeRecord(object)
	if err != nil || record.PodUID != pod.UID {
		return nil
	}
	return record
}

// annotatedRoutes returns what a speaker node announces for Subnets and pods.
func annotatedRoutes(model *network.Model, subnets []*kubeovnv1.Subnet, node string, pods []*corev1.Pod,
	recordOf func(*corev1.Pod) *network.Record,
) (routes []Route, problems problem.List) {
	scopes := make(map[string]bgpconf.Scope)
	for _, object := range subnets {
		subnet := model.Subnets[object.Name]
		if subnet == nil {
			continue
		}
		scope := bgpconf.SubnetScope(subnet, object.Annotations, &problems)
		if scope > bgpconf.Nowhere {
			scopes[subnet.Name] = scope
		}
		if scope == bgpconf.Cluster {
			for _, prefix := range subnet.Prefixes() {
				routes = append(routes, Route{Prefix: prefix, Owner: "Subnet/" + subnet.Name})
			}
		}
	}
	for _, pod := range pods {
		ref := problem.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
		own := bgpconf.ParseScope(pod.Annotations, problems.For(ref))
		if own == bgpconf.Unset && len(scopes) == 0 {
			continue
		}
		record := recordOf(pod)
		if record == nil {
			continue
		}
		switch scope := cmp.Or(own, scopes[record.Subnet]); {
		case scope <= bgpconf.Nowhere:
		case !bgpconf.Announceable(record.Vpc, problems.For(ref)):
		case scope == bgpconf.Cluster || record.Node == node:
			for _, address := range record.Addrs() {
				routes = append(routes, Route{Prefix: ipnet.Host(address), Owner: ref.String()})
			}
		}
	}
	return routes, problems
}
