package controller

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/memo"
)

// restartTime lets a planned restart pass without a gateway's Ready changing. That includes
// a kubelet's, after which the agent counts as unready for up to one period of its readiness probe.
const restartTime = 45 * time.Second

// followAgents returns the nodes that have had no ready agent for a while. It goes by what the kubelets say,
// since an agent that has died cannot report it. Where agents are not the chart's pods, the set is empty.
func followAgents(t *controlplane.Term, pods objects[*corev1.Pod]) memo.Value[map[string]bool] {
	down := memo.NewValue(maps.Equal[map[string]bool, map[string]bool])
	unreadySince := memo.NewTable[string](time.Time.Equal)
	memo.Run(t.Graph, controlplane.StageResolve, func(r *memo.Reader) {
		ready, late := map[string]bool{}, map[string]bool{}
		for _, pod := range pods.All(r) {
			ready[pod.Spec.NodeName] = ready[pod.Spec.NodeName] || isReady(pod)
		}
		for _, node := range t.NodeList.Get(r) {
			if ready[node.Name] || len(ready) == 0 {
				continue
			}
			since, known := unreadySince.Peek(node.Name)
			if !known {
				since = time.Now()
			}
			unreadySince.Put(r, node.Name, since)
			if left := restartTime - time.Since(since); left > 0 {
				r.RunAgainIn(left)
			} else {
				late[node.Name] = true
			}
		}
		down.Set(late)
	})
	return down
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == "agent" && c.Ready })
}
