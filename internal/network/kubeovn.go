package network

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/ovn/northbound"
)

// LabelEgressGateway names the VpcEgressGateway on each pod that Kube-OVN runs for it.
const LabelEgressGateway = AnnotationPrefix + "vpc-egress-gateway"

const labelReserved = AnnotationPrefix + "ip_reserved"

// IsKubeOVNRecord reports whether Kube-OVN wrote ip, or has filled it in.
func IsKubeOVNRecord(ip *kubeovnv1.IP) bool { return !IsRecord(ip) && ip.Labels[labelSubnet] != "" }

// IsKubeOVNReservation reports whether an administrator made ip ahead of its pod.
func IsKubeOVNReservation(ip *kubeovnv1.IP) bool { return ip.Labels[labelReserved] == "true" }

// DecodeKubeOVNRecord reads the addresses of an IP object in s, and leaves the holder empty.
func DecodeKubeOVNRecord(ip *kubeovnv1.IP, s *Subnet) (*Record, error) {
	r := &Record{Name: ip.Name, Vpc: s.Vpc, Subnet: s.Name, MTU: s.MTU}
	addrs, err := ParseAddrPair(ip.Spec.IPAddress)
	if err != nil {
		return nil, fmt.Errorf("spec.ipAddress: %w", err)
	}
	for _, addr := range addrs {
		family, inside := s.RangeOf(addr)
		if !inside || !family.Hosts().Contains(addr) || addr == family.Gateway {
			return nil, fmt.Errorf("spec.ipAddress: %s is not a host address of Subnet %q; correct the object or delete it", addr, s.Name)
		}
		r.Addresses, r.Gateways = append(r.Addresses, netip.PrefixFrom(addr, family.Prefix.Bits())), append(r.Gateways, family.Gateway)
	}
	// Outside OVN, Kube-OVN records no MAC.
	if ip.Spec.MACAddress == "" {
		sum := sha256.Sum256([]byte(ip.Name))
		r.MAC = append([]byte{0x02}, sum[:5]...)
	} else if r.MAC, err = parsePodMAC(ip.Spec.MACAddress); err != nil {
		return nil, fmt.Errorf("spec.macAddress: %w", err)
	} else if slices.Equal(r.MAC, RouterMAC(northbound.SubnetPort(s.Name))) {
		return nil, fmt.Errorf("spec.macAddress: %s belongs to the gateway of Subnet %q; correct the object or delete it", r.MAC, s.Name)
	}
	return r, nil
}
