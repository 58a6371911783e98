package controller

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
)

// restartTime lets a planned restart pass without a gateway's Ready changing. That includes
// a kubelet's, after which the agent counts as unready for up to one period of its readiness probe.
const restartTime = 45 * time.Second

// agents follows what the kubelets say of the agents, since one that has died cannot report it.
type agents struct {
	*kube.Cache[*corev1.Pod]
	term         *controlplane.Term
	unreadySince map[string]time.Time
}

func watchAgents(ctx context.Context, t *controlplane.Term, namespace string) *agents {
	isAgent := func(pod *corev1.Pod) bool { return pod.Namespace == namespace && kube.IsAgent(pod) }
	a := &agents{term: t, Cache: t.Kube.Informers.Pods(ctx).Where(isAgent)}
	a.Notify(t.Wake)
	return a
}

// down returns the nodes that have had no ready agent for a while. Where agents are not the chart's pods, it is empty.
func (a *agents) down() map[string]bool {
	pods, ready := a.List(), map[string]bool{}
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == "agent" && c.Ready }) {
			ready[pod.Spec.NodeName] = true
		}
	}
	down, unreadySince := map[string]bool{}, map[string]time.Time{}
	for _, node := range a.term.Nodes.List() {
		if ready[node.Name] || len(pods) == 0 {
			continue
		}
		since, known := a.unreadySince[node.Name]
		if !known {
			since = time.Now()
			a.term.WakeAfter(restartTime)
		}
		unreadySince[node.Name], down[node.Name] = since, time.Since(since) >= restartTime
	}
	a.unreadySince = unreadySince
	return down
}
