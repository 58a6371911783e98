package network

import (
	"errors"
	"fmt"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

// Default ranges, in the form that flags take.
const (
	DefaultPodCIDR      = "10.16.0.0/16"
	DefaultJoinCIDR     = "100.64.0.0/16"
	DefaultServiceCIDR  = "10.96.0.0/12"
	DefaultReservedCIDR = "100.127.0.0/16,fd77:6566:7400::/64"
)

// CounterStorePort is the TCP port of the chart's counter store. The store admits the nodes,
// so no Service or route but its own may lead a node to this port of a pod.
const CounterStorePort = 10679

// minReservedHostBits leaves room for the blocks that features carve from the reserved range.
const minReservedHostBits = 12

// Config holds the cluster's ranges. Each has one prefix per family, IPv4 first, but for
// ServiceCIDR, which has as many as the cluster.
type Config struct {
	PodCIDR     []netip.Prefix
	JoinCIDR    []netip.Prefix
	ServiceCIDR []netip.Prefix
	// Reserved is used inside every VPC for Weft's own ports, and has both
	// families. Its first 16 addresses belong to the router's catch-all port.
	Reserved []netip.Prefix
	// ExternalSubnet names the Subnet that enableExternal means. It is empty for DefaultExternalSubnet.
	ExternalSubnet string
}

// ErrOverlap is in the error for two ranges that overlap.
var ErrOverlap = errors.New("overlaps")

// ParseConfig reads and checks the four ranges. A family that reserved lacks gets its default.
func ParseConfig(pod, join, service, reserved string) (Config, error) {
	var c Config
	ranges := []struct {
		flag, text string
		into       *[]netip.Prefix
	}{
		{"--pod-cidr", pod, &c.PodCIDR},
		{"--join-cidr", join, &c.JoinCIDR},
		{"--service-cidr", service, &c.ServiceCIDR},
		{"--reserved-cidr", completeReserved(reserved), &c.Reserved},
	}
	for i, r := range ranges {
		prefixes, err := ParseCIDRBlock(r.text)
		if err != nil {
			return Config{}, fmt.Errorf("%s: %w", r.flag, err)
		}
		for _, earlier := range ranges[:i] {
			if mine, theirs, found := FirstOverlap(prefixes, *earlier.into); found {
				return Config{}, fmt.Errorf("%s %s %w %s %s; choose separate ranges", r.flag, mine, ErrOverlap, earlier.flag, theirs)
			}
		}
		*r.into = prefixes
	}
	for _, p := range c.PodCIDR {
		if _, ok := OfFamily(c.JoinCIDR, p.Addr()); !ok {
			return Config{}, errors.New("--join-cidr needs a range in each family that --pod-cidr has")
		}
	}
	for _, p := range c.Reserved {
		if longest := p.Addr().BitLen() - minReservedHostBits; p.Bits() > longest {
			return Config{}, fmt.Errorf("--reserved-cidr %s is too small; use a /%d or larger", p, longest)
		}
	}
	return c, nil
}

func completeReserved(text string) string {
	if text == "" {
		return DefaultReservedCIDR
	}
	given, err := ParseCIDRBlock(text)
	if err != nil {
		return text
	}
	defaults, _ := ParseCIDRBlock(DefaultReservedCIDR)
	for _, p := range defaults {
		if _, ok := OfFamily(given, p.Addr()); !ok {
			given = append(given, p)
		}
	}
	return Join(given)
}

// DefaultConfig returns the ranges of an installation that sets none.
func DefaultConfig() Config {
	c, err := ParseConfig(DefaultPodCIDR, DefaultJoinCIDR, DefaultServiceCIDR, DefaultReservedCIDR)
	if err != nil {
		panic(err)
	}
	return c
}

// DefaultObjects returns the Vpc and the Subnets that every cluster has.
func (c Config) DefaultObjects() (*kubeovnv1.Vpc, []*kubeovnv1.Subnet) {
	subnet := func(name string, prefixes []netip.Prefix) *kubeovnv1.Subnet {
		return &kubeovnv1.Subnet{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       kubeovnv1.SubnetSpec{Vpc: DefaultVpc, CIDRBlock: Join(prefixes)},
		}
	}
	pods := subnet(DefaultSubnet, c.PodCIDR)
	pods.Spec.Default, pods.Spec.NATOutgoing = true, true
	pods.Spec.GatewayType = kubeovnv1.GatewayDistributed
	return &kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: DefaultVpc}}, []*kubeovnv1.Subnet{pods, subnet(JoinSubnet, c.JoinCIDR)}
}
