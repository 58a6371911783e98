package ovn

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

func newTestApplier(t *testing.T, o *ovntest.OVN, writer string, mayWrite func(context.Context) error) *Applier {
	a := NewApplier(ApplierConfig{Address: o.NB, Writer: writer, MayWrite: mayWrite, Changed: func() {}})
	t.Cleanup(a.Close)
	return a
}

func always(context.Context) error { return nil }

func mustApply(t *testing.T, a *Applier, units []*northbound.Unit) Result {
	t.Helper()
	result, err := a.Apply(t.Context(), units)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// scene is a model with pods, whose packets real OVN traces.
type scene struct {
	t     *testing.T
	ovn   *ovntest.OVN
	model *network.Model
	pods  map[string]*network.Record
	extra []*northbound.Unit
}

// newScene places pods, each given as "name subnet addresses".
func newScene(t *testing.T, o *ovntest.OVN, objects string, pods ...string) *scene {
	t.Helper()
	s := &scene{t: t, ovn: o, model: networktest.Model(t, objects), pods: map[string]*network.Record{}}
	for _, pod := range pods {
		words := strings.Fields(pod)
		s.pods[words[0]] = networktest.Record(t, s.model, words[0], words[1], words[2])
	}
	return s
}

// addNode makes the Record of a node's join address known under the node's name.
func (s *scene) addNode(name, join, address string) *network.Record {
	r := networktest.Record(s.t, s.model, name, network.JoinSubnet, join)
	r.Holder, r.Node = network.HolderNode, name
	s.pods[name] = r
	s.extra = append(s.extra, TranslateNode(r, []netip.Addr{netip.MustParseAddr(address)}))
	return r
}

func (s *scene) units() []*northbound.Unit {
	units := append(TranslateNetworks(s.model), s.extra...)
	for _, r := range s.pods {
		if r.Holder == network.HolderPod {
			units = append(units, TranslatePod(r, s.model.Vpcs[r.Vpc].NextHops()[r.Addrs()[0]]))
		}
	}
	return units
}

func (s *scene) apply() {
	s.t.Helper()
	mustApply(s.t, newTestApplier(s.t, s.ovn, "test", always), s.units())
}

var delivery = regexp.MustCompile(`output\("([^"]+)\.test"\)`)

// send returns the pod that receives a TCP packet from a pod to "address" or "address port", or "" if none does.
func (s *scene) send(from, to string, flags ...string) string {
	s.t.Helper()
	r := s.pods[from]
	address, port, _ := strings.Cut(to, " ")
	if port == "" {
		port = "80"
	}
	dst := netip.MustParseAddr(address)
	src, _ := network.OfFamily(r.Addresses, dst)
	nextMAC := network.RouterMAC(northbound.SubnetPort(r.Subnet))
	for _, other := range s.pods {
		if own, ok := network.OfFamily(other.Addresses, dst); ok && own.Addr() == dst && other.Subnet == r.Subnet {
			nextMAC = other.MAC
		}
	}
	packet := fmt.Sprintf("inport == %q && eth.src == %s && eth.dst == %s && %[4]s.src == %[5]s && %[4]s.dst == %[6]s && ip.ttl == 64 && tcp.src == 40000 && tcp.dst == %[7]s",
		r.Name, r.MAC, nextMAC, network.MatchFamily(dst), src.Addr(), dst, port)
	if len(flags) == 0 {
		flags = []string{"--ct=new", "--ct=new", "--ct=new", "--ct=new", "--ct=new", "--ct=new"}
	}
	trace := s.ovn.Trace(r.Subnet, packet, append(flags, "--minimal", "--no-friendly-names")...)
	if found := delivery.FindStringSubmatch(trace); found != nil {
		return found[1]
	}
	return ""
}

// expect checks lines of the form "pod > address [port] = receiver", where "-" is nobody.
func (s *scene) expect(lines ...string) {
	s.t.Helper()
	for _, line := range lines {
		from, rest, _ := strings.Cut(line, " > ")
		to, want, _ := strings.Cut(rest, " = ")
		if got := s.send(from, to); got != strings.TrimPrefix(want, "-") {
			s.t.Errorf("%s, but it reached %q", line, got)
		}
	}
}
