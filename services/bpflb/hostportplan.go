package bpflb

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/hostport"
	"github.com/weftnet/weft/services/service"
)

const kubeletPort = 10250

// HostPortPlanner knows which of a node's ports are not for hostPorts to take.
type HostPortPlanner struct {
	watcher    *Watcher
	ownPorts   []uint16
	databases  []netip.AddrPort
	byNodePort func(key string) []*corev1.Service
}

// NewHostPortPlanner takes Weft's TCP ports on every node, and the endpoints of OVN's databases.
func NewHostPortPlanner(w *Watcher, ownPorts []uint16, databases []netip.AddrPort) *HostPortPlanner {
	return &HostPortPlanner{w, ownPorts, databases, w.Services.Index("node port", nodePortKeys)}
}

func nodePortKey(protocol corev1.Protocol, port int32) string {
	return fmt.Sprint(port, "/", cmp.Or(protocol, corev1.ProtocolTCP))
}

func nodePortKeys(s *corev1.Service) (keys []string) {
	if s.Spec.HealthCheckNodePort != 0 {
		keys = append(keys, nodePortKey(corev1.ProtocolTCP, s.Spec.HealthCheckNodePort))
	}
	for _, p := range s.Spec.Ports {
		if p.NodePort != 0 {
			keys = append(keys, nodePortKey(p.Protocol, p.NodePort))
		}
	}
	return keys
}

func wantsHostPorts(pod *corev1.Pod) bool {
	return len(hostport.Of(pod)) > 0 && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// plan takes one node's pods and addresses. hasServer says whether one of its own processes has a port.
func (h *HostPortPlanner) plan(pods []*corev1.Pod, own []netip.Addr, hasServer func(Server) bool) []hostport.Mapping {
	var addressed []hostport.Pod
	for _, pod := range pods {
		if record := h.watcher.record(network.PodRecordName(pod.Namespace, pod.Name)); record != nil && record.PodUID == pod.UID {
			addressed = append(addressed, hostport.Pod{Pod: pod, Record: record})
		}
	}
	holder := func(protocol corev1.Protocol, at netip.AddrPort) string {
		holder := cmp.Or(h.systemHolder(protocol, at.Port(), own), h.serviceHolder(protocol, at, own))
		if holder == "" && hasServer(Server{protocol, at}) {
			return "one of the node's own servers"
		}
		return holder
	}
	return hostport.Plan(hostport.Node{Addresses: own, Holder: holder}, addressed)
}

// LookupOn returns the hostPort that another node should have for a key at its own address. It asks the API server for its pods.
func (h *HostPortPlanner) LookupOn(ctx context.Context, node string, key servicemap.Key) (_ servicemap.Entry, found bool, _ error) {
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node, ResourceVersion: "0"}
	list, err := h.watcher.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return servicemap.Entry{}, false, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if wantsHostPorts(&list.Items[i]) {
			pods = append(pods, &list.Items[i])
		}
	}
	everywhere := key
	everywhere.Address = netip.AddrPortFrom(ipnet.Default(key.Address.Addr()).Addr(), key.Address.Port())
	unknown := func(Server) bool { return false }
	for _, m := range h.plan(pods, append(h.watcher.addressesOf(node), key.Address.Addr()), unknown) {
		for _, f := range m.Frontends {
			if f.Key == key || f.Key == everywhere {
				return servicemap.Entry{Service: entryName(m.Pod.Pod), Frontend: f}, true, nil
			}
		}
	}
	return servicemap.Entry{}, false, nil
}

// systemHolder keeps pods from the ports without which the node or the cluster stops working.
func (h *HostPortPlanner) systemHolder(protocol corev1.Protocol, port uint16, own []netip.Addr) string {
	isHere := func(at netip.AddrPort) bool { return at.Port() == port && slices.Contains(own, at.Addr()) }
	wefts := append([]uint16{NodeHealthPort, nft.BGPPort}, h.ownPorts...)
	if protocol == corev1.ProtocolUDP {
		wefts = []uint16{nft.GenevePort, nft.BFDPort, nft.MultihopBFDPort}
	}
	switch {
	case slices.Contains(wefts, port):
		return "Weft"
	case protocol != corev1.ProtocolTCP:
	case port == kubeletPort:
		return "the kubelet"
	case slices.ContainsFunc(h.databases, isHere):
		return "OVN's database"
	case slices.ContainsFunc(h.watcher.APIServers(), isHere):
		return "the API server"
	}
	return ""
}

// serviceHolder names no Service, since that may be another tenant's.
func (h *HostPortPlanner) serviceHolder(protocol corev1.Protocol, at netip.AddrPort, own []netip.Addr) string {
	if len(h.byNodePort(nodePortKey(protocol, int32(at.Port())))) > 0 {
		return "a Service's node port"
	}
	hasPort := func(p corev1.ServicePort) bool {
		return cmp.Or(p.Protocol, corev1.ProtocolTCP) == protocol && p.Port == int32(at.Port())
	}
	for _, addr := range own {
		for _, s := range h.watcher.ServicesAt(addr) {
			switch {
			case !slices.ContainsFunc(s.Spec.Ports, hasPort):
			case service.IsGateways(s) && (addr == at.Addr() || at.Addr().IsUnspecified()):
				return "a Gateway at " + addr.String()
			// A Service's frontend at one address comes before a hostPort's at all, so those two need no refusal.
			case addr == at.Addr():
				return "a Service at " + addr.String()
			}
		}
	}
	return ""
}
