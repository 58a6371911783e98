package network

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

// What a Record keeps beyond the IP object's spec.
const (
	recordFormat = "1"

	annotationFormat  = "weftnet.io/format"
	annotationHolder  = "weftnet.io/holder"
	annotationPodUID  = "weftnet.io/pod-uid"
	annotationOwner   = "weftnet.io/stateful-set"
	annotationVpc     = "weftnet.io/vpc"
	annotationCIDR    = "weftnet.io/cidr"
	annotationGateway = "weftnet.io/gateway"
	annotationMTU     = "weftnet.io/mtu"

	labelNode = "ovn.kubernetes.io/node-name"
	// LabelSubnet names the Subnet of an IP object.
	LabelSubnet = "ovn.kubernetes.io/subnet"
)

// Holder says what kind of object an address is allocated to.
type Holder string

// The holders. A claim is made by a feature such as an egress gateway.
const (
	HolderPod   Holder = "Pod"
	HolderNode  Holder = "Node"
	HolderClaim Holder = "Claim"
)

// Record is one allocation, stored as an IP object that only the leader writes.
type Record struct {
	// Name is that of the IP object and of the OVN port.
	Name      string
	Holder    Holder
	Namespace string
	Pod       string
	// PodUID and Node are empty while a StatefulSet's address waits for its next pod.
	PodUID      types.UID
	Node        string
	StatefulSet string
	Vpc         string
	Subnet      string
	MAC         net.HardwareAddr
	// Addresses carry the Subnet's prefix length, IPv4 first. Gateways is parallel to it.
	Addresses []netip.Prefix
	Gateways  []netip.Addr
	// MTU is 0 where the node derives it from its underlay.
	MTU int
}

// Pod is a pod that has its addresses, with what selectors and named ports read of it.
type Pod struct {
	Record *Record
	Labels labels.Set
	Ports  []corev1.ContainerPort
}

// PodRecordName names a pod's IP object and OVN port.
func PodRecordName(namespace, pod string) string { return fitName(pod + "." + namespace) }

// NodeRecordName names the IP object and OVN port of a node's join address.
func NodeRecordName(node string) string { return fitName("node-" + node) }

func fitName(name string) string   { return shorten(name, validation.DNS1123SubdomainMaxLength) }
func fitLabel(value string) string { return shorten(value, validation.LabelValueMaxLength) }

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	digest := hex.EncodeToString(sum[:8])
	return strings.TrimRight(text[:limit-len(digest)-1], ".-") + "-" + digest
}

// Addrs returns r's addresses without their lengths.
func (r *Record) Addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(r.Addresses))
	for i, p := range r.Addresses {
		addrs[i] = p.Addr()
	}
	return addrs
}

// Networks returns the networks that r's addresses lie in.
func (r *Record) Networks() []netip.Prefix {
	networks := make([]netip.Prefix, len(r.Addresses))
	for i, p := range r.Addresses {
		networks[i] = p.Masked()
	}
	return networks
}

// Object encodes r.
func (r *Record) Object() *kubeovnv1.IP {
	ip := &kubeovnv1.IP{
		ObjectMeta: metav1.ObjectMeta{
			Name:   r.Name,
			Labels: map[string]string{labelNode: fitLabel(r.Node), LabelSubnet: fitLabel(r.Subnet)},
			Annotations: map[string]string{
				annotationFormat:  recordFormat,
				annotationHolder:  string(r.Holder),
				annotationPodUID:  string(r.PodUID),
				annotationOwner:   r.StatefulSet,
				annotationVpc:     r.Vpc,
				annotationCIDR:    Join(r.Networks()),
				annotationGateway: Join(r.Gateways),
				annotationMTU:     strconv.Itoa(r.MTU),
			},
		},
		Spec: kubeovnv1.IPSpec{
			PodName: r.Pod, Namespace: r.Namespace, NodeName: r.Node, Subnet: r.Subnet,
			IPAddress: Join(r.Addrs()), MACAddress: r.MAC.String(),
		},
	}
	if r.StatefulSet != "" {
		ip.Spec.PodType = "StatefulSet"
	}
	for _, addr := range r.Addrs() {
		if addr.Is4() {
			ip.Spec.V4IPAddress = addr.String()
		} else {
			ip.Spec.V6IPAddress = addr.String()
		}
	}
	return ip
}

// IsRecord reports whether Weft wrote ip.
func IsRecord(ip *kubeovnv1.IP) bool { return ip.Annotations[annotationFormat] != "" }

// IsCurrentRecord reports whether ip is in the format that this release writes.
func IsCurrentRecord(ip *kubeovnv1.IP) bool { return ip.Annotations[annotationFormat] == recordFormat }

// DecodeRecord reads an IP object that the leader wrote.
func DecodeRecord(ip *kubeovnv1.IP) (*Record, error) {
	notes := ip.Annotations
	if format := notes[annotationFormat]; format != recordFormat {
		return nil, fmt.Errorf("IP/%s has %s %q, and this release reads %q", ip.Name, annotationFormat, format, recordFormat)
	}
	r := &Record{
		Name: ip.Name, Holder: Holder(notes[annotationHolder]),
		Namespace: ip.Spec.Namespace, Pod: ip.Spec.PodName, PodUID: types.UID(notes[annotationPodUID]),
		Node: ip.Spec.NodeName, StatefulSet: notes[annotationOwner], Vpc: notes[annotationVpc], Subnet: ip.Spec.Subnet,
	}
	if err := r.decodeAddresses(ip); err != nil {
		return nil, fmt.Errorf("IP/%s is damaged: %w", ip.Name, err)
	}
	return r, nil
}

func (r *Record) decodeAddresses(ip *kubeovnv1.IP) error {
	addrs, err := ParseAddrPair(ip.Spec.IPAddress)
	if err != nil {
		return err
	}
	networks, err := ParseCIDRBlock(ip.Annotations[annotationCIDR])
	if err != nil {
		return err
	}
	r.Gateways, err = ParseAddrPair(ip.Annotations[annotationGateway])
	if err != nil {
		return err
	}
	if !slices.EqualFunc(networks, addrs, netip.Prefix.Contains) || !slices.EqualFunc(networks, r.Gateways, netip.Prefix.Contains) {
		return fmt.Errorf("addresses %s or gateways %s are outside %s", addrs, r.Gateways, networks)
	}
	for i, addr := range addrs {
		r.Addresses = append(r.Addresses, netip.PrefixFrom(addr, networks[i].Bits()))
	}
	r.MAC, err = ParseMAC(ip.Spec.MACAddress)
	if err != nil {
		return err
	}
	r.MTU, err = strconv.Atoi(ip.Annotations[annotationMTU])
	return err
}

// ParseMAC reads a unicast Ethernet address.
func ParseMAC(text string) (net.HardwareAddr, error) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 || slices.Max(mac) == 0 {
		return nil, fmt.Errorf("%q is not a unicast MAC address; write one such as 02:00:00:53:6b:b6", text)
	}
	return mac, nil
}

// RouterMAC derives a router port's MAC from its name, so that a rebuilt
// database gives pods the gateway that they have cached.
func RouterMAC(port string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(port))
	return append(net.HardwareAddr{routerMACPrefix}, sum[:5]...)
}

// routerMACPrefix is a locally administered first byte that only router ports have.
const routerMACPrefix = 0x0e
