package ipam

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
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

// reservationSuffix marks an allocation that is never stored. No object can have such a name.
const reservationSuffix = " (Kube-OVN's)"

func isReservation(name string) bool { return strings.HasSuffix(name, reservationSuffix) }

// inherit settles one of the objects that Kube-OVN had left as the term began.
func (m *Manager) inherit(r *memo.Reader, name string) {
	if !m.inherited[name] {
		return
	}
	packed, exists := m.objects.Get(r, types.NamespacedName{Name: name})
	ip := packed.Unpack()
	_, replaced := m.allocations.Get(r, name)
	if !exists || !kubeovn.WroteRecord(ip) || replaced {
		delete(m.inherited, name)
		m.unreserve(name)
		return
	}
	// One whose Subnet is missing or refused waits for that to be mended.
	subnet := m.term.Networks.Topology(r).Subnets[ip.Spec.Subnet]
	if subnet == nil {
		return
	}
	settled, err := m.settle(r, ip, subnet)
	if err != nil {
		m.term.Log.Warn("passing over an address that Kube-OVN gave out", "record", name, "error", err)
		m.term.Events.Event(ip, corev1.EventTypeWarning, "NotTakenOver", err.Error())
	}
	if settled || err != nil {
		delete(m.inherited, name)
	}
}

// settle reports false for a reserved object, whose fate can still change.
func (m *Manager) settle(r *memo.Reader, ip *kubeovnv1.IP, subnet *network.Subnet) (settled bool, err error) {
	record, err := kubeovn.DecodeRecord(ip, subnet)
	if err != nil {
		return false, err
	}
	switch fate := m.fateOf(r, ip, record, subnet); {
	case fate == adopted:
		m.unreserve(ip.Name)
		m.reviews.Mark(keyOf(record))
		return true, m.put(record)
	case fate == abandoned:
		m.unreserve(ip.Name)
		m.abandoned.Set(ip.Name, struct{}{})
		return true, nil
	case subnet.Deleting():
		m.unreserve(ip.Name)
		return false, nil
	default:
		return false, m.put(&network.Record{
			Name: ip.Name + reservationSuffix, Holder: network.HolderClaim,
			Subnet: record.Subnet, MAC: record.MAC, Addresses: record.Addresses,
		})
	}
}

func (m *Manager) unreserve(ip string) {
	m.release(holderKey{kind: network.HolderClaim, name: ip + reservationSuffix})
}

// fateOf also fills in the holder of a Record that is to be adopted.
func (m *Manager) fateOf(r *memo.Reader, ip *kubeovnv1.IP, record *network.Record, subnet *network.Subnet) fate {
	spec := ip.Spec
	if subnet.Name == network.JoinSubnet && ip.Name == network.NodeRecordName(spec.NodeName) {
		if _, exists := m.term.Nodes.Get(r, spec.NodeName); !exists {
			return abandoned
		}
		record.Holder, record.Node = network.HolderNode, spec.NodeName
		return adopted
	}
	// Such as a virtual machine's, or a router's on an underlay.
	if spec.Namespace == "" || spec.PodType != "" && spec.PodType != "StatefulSet" {
		return reserved
	}
	record.Holder, record.Namespace, record.Pod = network.HolderPod, spec.Namespace, spec.PodName
	primary, byHand := ip.Name == network.PodRecordName(record.Namespace, record.Pod), kubeovn.IsReservation(ip)
	packed, exists := m.term.Pods.Get(r, types.NamespacedName{Namespace: record.Namespace, Name: record.Pod})
	pod := packed.Unpack()
	live := exists && network.NeedsAddress(pod)
	switch {
	case live && kubeovn.IsGatewayPod(pod):
		// Its addresses pass to its gateway's Claims.
		return abandoned
	case live && !primary:
		// A second interface may still be up.
		return reserved
	// A pod without the annotation is a later one of the same name.
	case live && (byHand || pod.Annotations[network.AnnotationAllocated] == "true"):
		if !m.mayKeep(r, pod, subnet) {
			return reserved
		}
		record.PodUID, record.Node, record.StatefulSet = pod.UID, pod.Spec.NodeName, statefulSetOf(pod)
		return adopted
	case byHand:
		return reserved
	}
	record.StatefulSet = statefulSetNamedIn(record.Pod)
	if primary && spec.PodType == "StatefulSet" && m.awaitsNextPod(r, record) {
		return adopted
	}
	return abandoned
}

// mayKeep applies the checks that a new pod gets. Kube-OVN lets an annotation put a pod in any Subnet.
func (m *Manager) mayKeep(r *memo.Reader, pod *corev1.Pod, subnet *network.Subnet) bool {
	_, problems, valid := parseWish(pod)
	ns, known := m.term.Namespace(r, pod.Namespace)
	if !valid || !known || m.term.Networks.Topology(r).Admits(subnet, ns) != nil {
		return false
	}
	m.term.Announce(r, pod, problems)
	return true
}

// statefulSetNamedIn returns a pod's name less its ordinal.
func statefulSetNamedIn(pod string) string {
	return pod[:max(strings.LastIndexByte(pod, '-'), 0)]
}
