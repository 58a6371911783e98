// Package networktest builds network models from YAML for tests.
//
// It touches nothing outside the process.
package networktest

import (
	"net/netip"
	"strings"
	"testing"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Input reads a YAML map from "Kind/name" to that object's spec, which keeps scenarios short:
//
//	Vpc/blue: {namespaces: [blue]}
//	Subnet/blue-net: {vpc: blue, cidrBlock: 10.0.1.0/24}
func Input(t testing.TB, text string) network.Input {
	t.Helper()
	specs := Decode[map[string]rawSpec](t, text)
	in := network.Input{ForeignSets: &network.Sets{}}
	for key, spec := range specs {
		switch kind, name, _ := strings.Cut(key, "/"); kind {
		case "Vpc":
			vpc := &kubeovnv1.Vpc{Spec: Decode[kubeovnv1.VpcSpec](t, string(spec))}
			vpc.Name, in.Vpcs = name, append(in.Vpcs, vpc)
		case "Subnet":
			subnet := &kubeovnv1.Subnet{Spec: Decode[kubeovnv1.SubnetSpec](t, string(spec))}
			subnet.Name, in.Subnets = name, append(in.Subnets, subnet)
		case "IPPool":
			pool := &kubeovnv1.IPPool{Spec: Decode[kubeovnv1.IPPoolSpec](t, string(spec))}
			pool.Name, in.IPPools = name, append(in.IPPools, pool)
		default:
			t.Fatalf("unknown kind in %q", key)
		}
	}
	return in
}

type rawSpec string

func (r *rawSpec) UnmarshalJSON(data []byte) error {
	*r = rawSpec(data)
	return nil
}

// Decode reads YAML strictly.
func Decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := manifest.DecodeYAML(text, &value).Err(); err != nil {
		t.Fatalf("decode %q: %v", text, err)
	}
	return value
}

// Config is a dual-stack cluster's.
func Config(t testing.TB) network.Config {
	t.Helper()
	cfg, err := network.ParseConfig("10.16.0.0/16,fd00:10:16::/112", "100.64.0.0/16,fd00:100:64::/112", "10.96.0.0/12,fd00:10:96::/112", "")
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// Model resolves Input(t, text), and fails the test if anything in it is refused.
func Model(t testing.TB, text string) *network.Model {
	t.Helper()
	m, problems := network.Resolve(Config(t), Input(t, text))
	for _, p := range problems {
		if p.Class == problem.Invalid || p.Class == problem.Unresolved {
			t.Fatalf("the scenario is refused: %v", p)
		}
	}
	return m
}

// Record returns the allocation of a pod in the namespace "test" on node1. addresses is "v4", "v6" or "v4,v6".
func Record(t testing.TB, m *network.Model, pod, subnet, addresses string) *network.Record {
	t.Helper()
	addrs, err := network.ParseAddrPair(addresses)
	s := m.Subnets[subnet]
	if err != nil || s == nil {
		t.Fatalf("no Subnet %q, or bad addresses: %v", subnet, err)
	}
	mac := network.RouterMAC(pod)
	mac[0] = 0x0a
	r := &network.Record{
		Name: network.PodRecordName("test", pod), Holder: network.HolderPod, Namespace: "test", Pod: pod, PodUID: "uid",
		Node: "node1", Vpc: s.Vpc, Subnet: subnet, MAC: mac,
	}
	for _, addr := range addrs {
		within, ok := s.RangeOf(addr)
		if !ok {
			t.Fatalf("%s is outside Subnet %q", addr, subnet)
		}
		r.Addresses, r.Gateways = append(r.Addresses, netip.PrefixFrom(addr, within.Prefix.Bits())), append(r.Gateways, within.Gateway)
	}
	return r
}
