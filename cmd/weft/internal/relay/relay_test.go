package relay

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// agentPod is "waiting", "running", "ready" or "leaving".
func agentPod(node, state string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: node + "-" + state}, Spec: corev1.PodSpec{NodeName: node}}
	if state != "waiting" {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: agentContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	}
	if state == "ready" || state == "leaving" {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	if state == "leaving" {
		pod.DeletionTimestamp = new(metav1.Now())
	}
	return pod
}

func TestTheFittestAgentIsChosen(t *testing.T) {
	agents := agentsOf([]corev1.Pod{
		agentPod("d", "ready"), agentPod("c", "leaving"), agentPod("c", "ready"), agentPod("c", "waiting"),
		agentPod("b", "waiting"), agentPod("b", "running"), agentPod("a", "waiting"), agentPod("", "waiting"),
	})
	for node, want := range map[string]string{"": "c-ready", "a": "a-waiting", "b": "b-running", "c": "c-ready"} {
		if got, err := agents.On(node); err != nil || got.Pod != want {
			t.Errorf("on %q: got %v, %v; want %s", node, got, err, want)
		}
	}
	if _, err := agents.On("e"); err == nil || !strings.Contains(err.Error(), "such as a, b, c, d") {
		t.Errorf("on an unknown node: %v", err)
	}
	if err := new(Cluster).Run(t.Context(), agents[0], nil, nil, nil); err == nil || !strings.Contains(err.Error(), "describe pod a-waiting") {
		t.Errorf("in an agent that does not run: %v", err)
	}
}
