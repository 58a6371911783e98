package leader

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Kube-OVN's IP objects say who had which address. Pods' annotations say so
// too, but tenants can edit those, so the objects are settled before any request.

// fate is what becomes of one of Kube-OVN's IP objects.
type fate int

const (
	// adopted makes it a Record.
	adopted fate = iota
	// reserved leaves it as it is, and keeps its addresses from everyone.
	reserved
	// abandoned deletes it: its holder is gone.
	abandoned
)

// reservationName is of an entry in the Book that is never stored. No object can have such a name.
func reservationName(ip string) string { return ip + " (Kube-OVN's)" }

// inherit settles the objects that Kube-OVN had left as the term began. It adds
// their new holders to keys, and reports whether it freed any address.
func (a *addresses) inherit(keys map[holderKey]struct{}) (freed bool) {
	for _, name := range slices.Sorted(maps.Keys(a.store.inherited)) {
		ip, exists := a.store.cache.Get("", name)
		if !exists || !kubeovn.WroteRecord(ip) || a.book.Get(name) != nil {
			delete(a.store.inherited, name)
			freed = a.unreserve(name) || freed
			continue
		}
		// One whose Subnet is missing or refused waits for that to be mended.
		subnet := a.model.Subnets[ip.Spec.Subnet]
		if subnet == nil {
			continue
		}
		r, err := kubeovn.DecodeRecord(ip, subnet)
		if err == nil {
			switch a.fateOf(ip, r, subnet) {
			case adopted:
				a.unreserve(name)
				err = a.book.Put(r)
				if err == nil {
					a.store.touch(name)
					keys[keyOf(r)] = struct{}{}
				}
			case abandoned:
				freed = a.unreserve(name) || freed
				a.store.abandon(name)
			case reserved:
				if subnet.Deleting() {
					freed = a.unreserve(name) || freed
					continue
				}
				err = a.reserve(r)
				if err == nil {
					continue
				}
			}
		}
		if err != nil {
			a.term.Log.Warn("passing over an address that Kube-OVN gave out", "record", name, "error", err)
			a.term.Events.Event(ip, corev1.EventTypeWarning, "NotTakenOver", err.Error())
		}
		delete(a.store.inherited, name)
	}
	return freed
}

func (a *addresses) reserve(r *network.Record) error {
	name := reservationName(r.Name)
	if a.book.Get(name) != nil {
		return nil
	}
	return a.book.Put(&network.Record{Name: name, Holder: network.HolderClaim, Subnet: r.Subnet, MAC: r.MAC, Addresses: r.Addresses})
}

func (a *addresses) unreserve(ip string) (was bool) {
	was = a.book.Get(reservationName(ip)) != nil
	a.book.Release(reservationName(ip))
	return was
}

// fateOf also fills in the holder of a Record that is to be adopted.
func (a *addresses) fateOf(ip *kubeovnv1.IP, r *network.Record, subnet *network.Subnet) fate {
	spec := ip.Spec
	if subnet.Name == network.JoinSubnet && ip.Name == network.NodeRecordName(spec.NodeName) {
		if _, exists := a.term.Nodes.Get("", spec.NodeName); !exists {
			return abandoned
		}
		r.Holder, r.Node = network.HolderNode, spec.NodeName
		return adopted
	}
	// Such as a virtual machine's, or a router's on an underlay.
	if spec.Namespace == "" || spec.PodType != "" && spec.PodType != "StatefulSet" {
		return reserved
	}
	r.Holder, r.Namespace, r.Pod = network.HolderPod, spec.Namespace, spec.PodName
	primary, byHand := ip.Name == network.PodRecordName(r.Namespace, r.Pod), kubeovn.IsReservation(ip)
	pod, exists := a.term.Pods.Get(r.Namespace, r.Pod)
	live := exists && network.NeedsAddress(pod)
	switch {
	case live && pod.Labels[kubeovn.LabelEgressGateway] != "":
		// Its addresses pass to its gateway's Claims.
		return abandoned
	case live && !primary:
		// A second interface may still be up.
		return reserved
	// A pod without the annotation is a later one of the same name.
	case live && (byHand || pod.Annotations[network.AnnotationAllocated] == "true"):
		if !a.mayKeep(pod, subnet) {
			return reserved
		}
		r.PodUID, r.Node, r.StatefulSet = pod.UID, pod.Spec.NodeName, statefulSetOf(pod)
		return adopted
	case byHand:
		return reserved
	}
	r.StatefulSet = statefulSetNamedIn(r.Pod)
	if primary && spec.PodType == "StatefulSet" && a.awaitsNextPod(r) {
		return adopted
	}
	return abandoned
}

// mayKeep applies the checks that a new pod gets. Kube-OVN lets an annotation put a pod in any Subnet.
func (a *addresses) mayKeep(pod *corev1.Pod, subnet *network.Subnet) bool {
	var problems problem.List
	_, valid := network.ParsePodRequest(pod.Annotations, problems.For(problem.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}))
	ns, known := a.term.Namespace(pod.Namespace)
	if !valid || !known || a.model.Admits(subnet, ns) != nil {
		return false
	}
	a.term.Announce(pod, problems)
	return true
}

// statefulSetNamedIn returns a pod's name less its ordinal.
func statefulSetNamedIn(pod string) string {
	return pod[:max(strings.LastIndexByte(pod, '-'), 0)]
}
