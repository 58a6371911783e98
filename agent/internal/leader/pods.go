package leader

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/agent/internal/leader/ipam"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// onlyAnnotated reports whether a pod has just been told its address, and still needs it.
func onlyAnnotated(before, after *corev1.Pod) bool {
	return before != nil && after != nil && before.UID == after.UID && network.NeedsAddress(before) && network.NeedsAddress(after) &&
		before.Annotations[network.AnnotationAllocated] == "" && after.Annotations[network.AnnotationAllocated] != ""
}

// statefulSetOf returns the StatefulSet that controls pod, or "".
func statefulSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "StatefulSet" && owner.APIVersion == "apps/v1" {
		return owner.Name
	}
	return ""
}

func ordinalOf(pod, statefulSet string) (int, bool) {
	ordinal, err := strconv.Atoi(strings.TrimPrefix(pod, statefulSet+"-"))
	return ordinal, err == nil && ordinal >= 0
}

func (a *addresses) reviewPod(key holderKey) (*ipam.Request, error) {
	pod, exists := a.term.Pods.Get(key.namespace, key.name)
	live := exists && network.NeedsAddress(pod)
	if held := a.held(key); held != nil {
		switch {
		case live && held.PodUID == pod.UID:
			// Once a pod has its address, nothing that its owner edits can change it.
			return nil, nil
		case a.awaitsNextPod(held) && (!live || statefulSetOf(pod) == held.StatefulSet):
			parked := *held
			parked.PodUID, parked.Node = "", ""
			if err := a.book.Put(&parked); err != nil {
				return nil, err
			}
			a.store.touch(held.Name)
		default:
			a.release(key)
		}
	}
	if !live {
		return nil, nil
	}
	return a.podRequest(pod)
}

// awaitsNextPod reports whether r's StatefulSet will create its pod again.
func (a *addresses) awaitsNextPod(r *network.Record) bool {
	set, exists := a.statefulSets.Get(r.Namespace, r.StatefulSet)
	ordinal, numbered := ordinalOf(r.Pod, r.StatefulSet)
	subnet := a.model.Subnets[r.Subnet]
	if !exists || !numbered || set.DeletionTimestamp != nil || subnet == nil || subnet.Deleting() {
		return false
	}
	first, replicas := 0, 1
	if set.Spec.Ordinals != nil {
		first = int(set.Spec.Ordinals.Start)
	}
	if set.Spec.Replicas != nil {
		replicas = int(*set.Spec.Replicas)
	}
	return ordinal >= first && ordinal < first+replicas
}

func (a *addresses) podRequest(pod *corev1.Pod) (*ipam.Request, error) {
	var problems problem.List
	wish, ok := network.ParsePodRequest(pod.Annotations, problems.For(problem.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}))
	if !ok {
		return nil, errors.New(problems[0].Detail())
	}
	ns, known := a.term.Namespace(pod.Namespace)
	if !known {
		return nil, fmt.Errorf("namespace %q has not been seen yet", pod.Namespace)
	}
	placements, err := a.model.Place(ns, wish)
	if err != nil {
		return nil, err
	}
	set := statefulSetOf(pod)
	if ordinal, numbered := ordinalOf(pod.Name, set); set != "" && numbered && wish.ByOrdinal {
		if ordinal >= len(wish.Choices) {
			return nil, fmt.Errorf("%s lists %d entries, and this is pod %d of its StatefulSet; add entries",
				network.AnnotationField(network.AnnotationIPPool), len(wish.Choices), ordinal)
		}
		wish.Choices = wish.Choices[ordinal : ordinal+1]
	}
	if pod.Annotations[network.AnnotationError] == "" {
		a.term.Announce(pod, problems)
	}
	return &ipam.Request{
		Holder:     network.Record{Namespace: pod.Namespace, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName, StatefulSet: set},
		Placements: placements, Choices: wish.Choices, MAC: wish.MAC, Family: wish.Family,
	}, nil
}

// report writes each changed pod's and node's address, or the reason why it has none, into its annotations.
func (a *addresses) report() {
	core := a.term.Kube.CoreV1()
	for key := range a.unreported {
		r, refusal := a.store.published[key.recordName()], a.refused[key]
		if r == nil && refusal == nil {
			continue
		}
		switch key.holder {
		case network.HolderPod:
			pod, ok := a.term.Pods.Get(key.namespace, key.name)
			if !ok || !network.NeedsAddress(pod) || refusal == nil && r.PodUID != pod.UID {
				continue
			}
			if controlplane.Annotate(a.term, "Pod", pod, core.Pods(pod.Namespace).Patch, annotationsOf(r, refusal)) && refusal != nil {
				a.term.Events.Event(pod, corev1.EventTypeWarning, "AddressRefused", refusal.Error())
			}
		case network.HolderNode:
			node, ok := a.term.Nodes.Get("", key.name)
			if ok && controlplane.Annotate(a.term, "Node", node, core.Nodes().Patch, annotationsOf(r, refusal)) && refusal != nil {
				a.term.Events.Event(node, corev1.EventTypeWarning, "AddressRefused", refusal.Error())
			}
		}
	}
	clear(a.unreported)
}

func annotationsOf(r *network.Record, refusal error) map[string]string {
	if refusal != nil {
		return map[string]string{network.AnnotationError: refusal.Error()}
	}
	return map[string]string{
		network.AnnotationError:         "",
		network.AnnotationAllocated:     "true",
		network.AnnotationRouted:        "true",
		network.AnnotationIPAddress:     network.Join(r.Addrs()),
		network.AnnotationMACAddress:    r.MAC.String(),
		network.AnnotationCIDR:          network.Join(r.Networks()),
		network.AnnotationGateway:       network.Join(r.Gateways),
		network.AnnotationLogicalSwitch: r.Subnet,
		network.AnnotationLogicalRouter: r.Vpc,
	}
}
