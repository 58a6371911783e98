package kubeovn

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// LabelEgressGateway names the VpcEgressGateway on each pod that Kube-OVN runs for it.
const LabelEgressGateway = network.AnnotationPrefix + "vpc-egress-gateway"

const labelReserved = network.AnnotationPrefix + "ip_reserved"

// WroteRecord reports whether Kube-OVN wrote ip, or has filled it in.
func WroteRecord(ip *kubeovnv1.IP) bool {
	return !network.IsRecord(ip) && ip.Labels[network.LabelSubnet] != ""
}

// IsReservation reports whether an administrator made ip ahead of its pod.
func IsReservation(ip *kubeovnv1.IP) bool { return ip.Labels[labelReserved] == "true" }

// DecodeRecord reads the addresses of an IP object in s, and leaves the holder empty.
func DecodeRecord(ip *kubeovnv1.IP, s *network.Subnet) (*network.Record, error) {
	r := &network.Record{Name: ip.Name, Vpc: s.Vpc, Subnet: s.Name, MTU: s.MTU}
	addrs, err := network.ParseAddrPair(ip.Spec.IPAddress)
	if err != nil {
		return nil, fmt.Errorf("spec.ipAddress: %w", err)
	}
	for _, addr := range addrs {
		family, inside := s.RangeOf(addr)
		if !inside || !family.Hosts().Contains(addr) || addr == family.Gateway {
			return nil, fmt.Errorf("spec.ipAddress: %s is not a host address of Subnet %q; correct the object or delete it", addr, s.Name)
		}
		r.Addresses = append(r.Addresses, netip.PrefixFrom(addr, family.Prefix.Bits()))
		r.Gateways = append(r.Gateways, family.Gateway)
	}
	// Outside OVN, Kube-OVN records no MAC.
	if ip.Spec.MACAddress == "" {
		sum := sha256.Sum256([]byte(ip.Name))
		r.MAC = append([]byte{0x02}, sum[:5]...)
		return r, nil
	}
	r.MAC, err = network.ParsePodMAC(ip.Spec.MACAddress)
	if err != nil {
		return nil, fmt.Errorf("spec.macAddress: %w", err)
	}
	if slices.Equal(r.MAC, network.RouterMAC(northbound.SubnetPort(s.Name))) {
		return nil, fmt.Errorf("spec.macAddress: %s belongs to the gateway of Subnet %q; correct the object or delete it", r.MAC, s.Name)
	}
	return r, nil
}
