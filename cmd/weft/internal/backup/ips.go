package backup

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
)

func ipKey(name string) objectKey { return objectKey{"IP", name} }

// assignmentOfIP reads only the spec, which Kube-OVN's objects have too.
func assignmentOfIP(ip *kubeovnv1.IP) assignment {
	addrs, _ := network.ParseAddrPair(ip.Spec.IPAddress) // With none that can be read, it holds none.
	a := assignment{ipKey(ip.Name), ip.Spec.Subnet, network.Strings(addrs)}
	if ip.Spec.MACAddress != "" {
		a.addresses = append(a.addresses, strings.ToLower(ip.Spec.MACAddress))
	}
	return a
}

// liveOwners are the cluster's IP objects, and the objects that have or may need one.
type liveOwners struct {
	ips map[string]*kubeovnv1.IP
	// pods are by the name of their IP object.
	pods  map[string]*corev1.Pod
	nodes map[string]bool
	// sets holds each StatefulSet as NAMESPACE/NAME.
	sets map[string]bool
}

func (p *restoration) listLiveOwners(ctx context.Context) (*liveOwners, error) {
	live := &liveOwners{
		ips:   map[string]*kubeovnv1.IP{},
		pods:  map[string]*corev1.Pod{},
		nodes: map[string]bool{},
		sets:  map[string]bool{},
	}
	ips, err := p.listIPs(ctx)
	if err != nil {
		return nil, err
	}
	for _, ip := range ips {
		live.ips[ip.Name] = &ip
	}
	pods, err := p.builtin.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	for _, pod := range pods.Items {
		if network.NeedsAddress(&pod) {
			live.pods[network.PodRecordName(pod.Namespace, pod.Name)] = &pod
		}
	}
	nodes, err := p.builtin.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	for _, node := range nodes.Items {
		live.nodes[node.Name] = true
	}
	sets, err := p.builtin.AppsV1().StatefulSets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list StatefulSets: %w", err)
	}
	for _, set := range sets.Items {
		live.sets[nameOf(&set)] = true
	}
	return live, nil
}

func podAddrs(pod *corev1.Pod) (addrs []netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// assignments includes the addresses that pods run with, which may have lost their IP objects.
func (live *liveOwners) assignments() (all []assignment) {
	for _, ip := range live.ips {
		all = append(all, assignmentOfIP(ip))
	}
	for name, pod := range live.pods {
		if live.ips[name] == nil {
			all = append(all, assignment{ipKey(name), pod.Annotations[network.AnnotationLogicalSwitch], network.Strings(podAddrs(pod))})
		}
	}
	return all
}

func (p *restoration) restoreIPs(ctx context.Context) error {
	live, err := p.listLiveOwners(ctx)
	if err != nil {
		return err
	}
	var ips []*kubeovnv1.IP
	var wanted []assignment
	for _, saved := range p.file.IPs {
		ip, result, detail := p.judgeIP(&saved, live)
		if result == Restored {
			ips = append(ips, ip)
			wanted = append(wanted, assignmentOfIP(ip))
		} else {
			p.note(ipKey(ip.Name), result, detail)
		}
	}
	refused := refusals(live.assignments(), wanted)
	var granted []*kubeovnv1.IP
	for _, ip := range ips {
		if err := refused[ipKey(ip.Name)]; err != nil {
			p.note(ipKey(ip.Name), Failed, err.Error())
		} else {
			granted = append(granted, ip)
		}
	}
	return p.writeIPs(ctx, granted, live.ips)
}

// judgeIP returns the IP object as it would be written now, with its present name and owner. The result is Restored if it should be.
func (p *restoration) judgeIP(saved *kubeovnv1.IP, live *liveOwners) (ip *kubeovnv1.IP, result Result, detail string) {
	movable := false
	ip = saved.DeepCopy()
	ip.UID = ""
	if network.IsRecord(saved) {
		r, _ := network.DecodeRecord(saved) // The file was checked.
		result, detail = p.rebind(r, live)
		if result != Restored {
			return saved, result, detail
		}
		ip = r.Object()
		// A pod or a node may be setting up the address that it has now. Gateways, and pods that are yet to come, can move.
		podToCome := r.Holder == network.HolderPod && r.PodUID == ""
		movable = r.Holder == network.HolderClaim || podToCome
	}
	switch now := live.ips[ip.Name]; {
	case now != nil && now.Spec.Subnet == ip.Spec.Subnet && now.Spec.IPAddress == ip.Spec.IPAddress:
		return ip, Unchanged, ""
	case now != nil && !movable:
		return ip, Kept, fmt.Sprintf("it has %s in use, in place of %s", now.Spec.IPAddress, ip.Spec.IPAddress)
	case !p.inSubnet(ip):
		return ip, Skipped, fmt.Sprintf("there is no Subnet %q with %s in it", ip.Spec.Subnet, ip.Spec.IPAddress)
	}
	return ip, Restored, ""
}

// rebind points r at the live pod, node or gateway that has the same name as its owner in the backup.
func (p *restoration) rebind(r *network.Record, live *liveOwners) (Result, string) {
	pod := live.pods[r.Name]
	switch {
	case r.Holder == network.HolderClaim:
		name, err := p.egress.ClaimName(r.Name)
		if err != nil {
			return Skipped, err.Error()
		}
		r.Name = name
	case r.Holder == network.HolderNode:
		if !live.nodes[r.Node] {
			return Skipped, "there is no Node " + r.Node
		}
	case pod != nil:
		// The kubelet may list a family fewer, or the two in the other order.
		running := podAddrs(pod)
		moved := slices.ContainsFunc(running, func(addr netip.Addr) bool { return !slices.Contains(r.Addrs(), addr) })
		if subnet := cmp.Or(pod.Annotations[network.AnnotationLogicalSwitch], r.Subnet); moved || subnet != r.Subnet {
			has := cmp.Or(network.Join(running), "its place")
			return Kept, fmt.Sprintf("the pod has %s in Subnet %q, in place of %s", has, subnet, network.Join(r.Addrs()))
		}
		r.PodUID, r.Node = pod.UID, pod.Spec.NodeName
	case live.sets[r.Namespace+"/"+r.StatefulSet]:
		r.PodUID, r.Node = "", ""
	case r.StatefulSet != "":
		return Skipped, fmt.Sprintf("there is no StatefulSet %s/%s; create it, and restore again before its pods start",
			r.Namespace, r.StatefulSet)
	default:
		return Skipped, fmt.Sprintf("no pod %s/%s is on a node", r.Namespace, r.Pod)
	}
	return Restored, ""
}

// inSubnet reports whether the Subnet, which may have been made anew, still has ip's addresses.
func (p *restoration) inSubnet(ip *kubeovnv1.IP) bool {
	subnet := p.subnets[ip.Spec.Subnet]
	if subnet == nil {
		return false
	}
	block, _ := cmp.Or(field(subnet, "status", "applied", "cidrBlock"), field(subnet, "spec", "cidrBlock")).(string)
	prefixes, _ := network.ParseCIDRBlock(block) // One that cannot be read has no address.
	addrs, err := network.ParseAddrPair(ip.Spec.IPAddress)
	return err == nil && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		return !slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
	})
}

// writeIPs deletes all that it replaces first, so that no two objects ever have one address.
func (p *restoration) writeIPs(ctx context.Context, ips []*kubeovnv1.IP, live map[string]*kubeovnv1.IP) error {
	client := p.custom.Resource(ipResource)
	for _, ip := range ips {
		if live[ip.Name] != nil && p.dryRun == nil {
			if err := client.Delete(ctx, ip.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("replace IP/%s: %w", ip.Name, err)
			}
		}
	}
	for _, ip := range ips {
		ip.SetGroupVersionKind(kubeovnv1.SchemeGroupVersion.WithKind("IP"))
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(ip)
		if err == nil {
			_, err = client.Create(ctx, &unstructured.Unstructured{Object: content}, p.creating())
		}
		if p.dryRun != nil && apierrors.IsAlreadyExists(err) {
			err = nil
		}
		if err := p.wrote(ipKey(ip.Name), ip.Spec.IPAddress, err); err != nil {
			return err
		}
	}
	return nil
}
