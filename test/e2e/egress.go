package e2e

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

// Internet holds the addresses of lab.Outside that lie beyond the external network, IPv4 first.
var Internet = []netip.Addr{lab.InternetIPv4, lab.InternetIPv6}

// ExternalRouter holds lab.Outside's addresses on the external network, from which it answers UDP.
var ExternalRouter = []netip.Addr{netip.MustParseAddr("172.17.0.1"), netip.MustParseAddr("fd00:172:17::1")}

// externalShares counts the tests that have a share of the external network.
var externalShares atomic.Uint32

// External is one test's share of the lab's external network: some addresses, and a port on lab.Outside.
type External struct {
	// Subnet is the name that Declare gives the Subnet.
	Subnet string
	// Port is where lab.Outside answers probes.
	Port uint16

	c     *Cluster
	share uint32
}

// External takes a share of the external network, and declares nothing yet.
func (c *Cluster) External() *External {
	share := 100 + externalShares.Add(1)
	e := &External{Subnet: c.Name(fmt.Sprint("external", share)), Port: uint16(7200 + share), c: c, share: share}
	c.Host(lab.Outside).Serve(e.Port)
	return e
}

// In returns the share with its failures and clean-ups bound to a subtest.
func (e External) In(c *Cluster) *External {
	e.c = c
	return &e
}

// Address returns the nth of the share's addresses, from 1 to 254, as "v4,v6".
func (e *External) Address(n int) string {
	return fmt.Sprintf("172.17.%[1]d.%[2]d,fd00:172:17::%[1]d:%[2]d", e.share, n)
}

// AttachmentYAML describes a macvlan on a node interface.
func (e *External) AttachmentYAML(master string) string {
	return fmt.Sprintf(`
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: %s, namespace: default}
spec:
  config: '{"cniVersion": "0.3.0", "type": "macvlan", "master": %q, "mode": "bridge", "ipam": {"type": "kube-ovn"}}'
`, e.Subnet, master)
}

// SubnetObject describes the external network, with all but the share's addresses excluded.
func (e *External) SubnetObject() *kubeovnv1.Subnet {
	return &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: e.Subnet},
		Spec: kubeovnv1.SubnetSpec{
			Provider: e.Subnet + ".default", CIDRBlock: "172.17.0.0/16,fd00:172:17::/64",
			ExcludeIPs: []string{
				fmt.Sprintf("172.17.0.0..172.17.%d.0", e.share), fmt.Sprintf("172.17.%d.255..172.17.255.255", e.share),
				fmt.Sprintf("fd00:172:17::..fd00:172:17::%d:0", e.share),
			},
		},
	}
}

// Declare creates the attachment on eth1, and the Subnet.
func (e *External) Declare() *External {
	e.c.T.Helper()
	e.c.Apply("", e.AttachmentYAML("eth1"))
	e.c.Create(e.SubnetObject())
	return e
}

// Gateway creates a gateway on the share, given the rest of its spec in YAML's flow style, and does not wait.
func (e *External) Gateway(namespace, name, spec string, args ...any) *kubeovnv1.VpcEgressGateway {
	e.c.T.Helper()
	g := &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	g.Spec.ExternalSubnet = e.Subnet
	e.c.Must(yaml.UnmarshalStrict([]byte("{"+fmt.Sprintf(spec, args...)+"}"), &g.Spec))
	e.c.Create(g)
	return g
}

// AwaitGateway waits until a gateway is ready.
func (c *Cluster) AwaitGateway(g *kubeovnv1.VpcEgressGateway) {
	c.T.Helper()
	c.AwaitCondition(g, "Ready", metav1.ConditionTrue)
}

// SeenAs waits until lab.Outside sees each of a pod's families come from the same one of the entries, each "v4,v6", and returns that.
func (e *External) SeenAs(pod *Pod, entries ...string) (entry string) {
	e.c.T.Helper()
	e.c.Eventually(fmt.Sprintf("%s to be seen outside as one of %v", pod.Name, entries), func() error {
		var seen []string
		for _, server := range Internet {
			reply, err := pod.Probe("tcp", server, e.Port)
			if err != nil {
				return err
			}
			seen = append(seen, reply.Client.String())
		}
		for _, entry = range entries {
			if entry == strings.Join(seen, ",") {
				return nil
			}
		}
		return fmt.Errorf("it is seen as %v", seen)
	})
	return entry
}

// EgressView returns a gateway as one node's agent sees it.
func (c *Cluster) EgressView(node lab.Host, g *kubeovnv1.VpcEgressGateway) agentapi.EgressGateway {
	c.T.Helper()
	return WeftJSON[[]agentapi.EgressGateway](c, node, "egress", "--namespace", g.Namespace, g.Name)[0]
}

// Sources records who sends to a port of lab.Outside. It sees every packet, answered or not, on every interface.
type Sources struct {
	mu   sync.Mutex
	seen map[netip.Addr]int
	// senders has the MACs from which each address has come.
	senders map[netip.Addr][]string
}

// Holders returns the most MACs that any one address has come from, which is 1 unless an address has moved.
func (s *Sources) Holders() (most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, macs := range s.senders {
		most = max(most, len(macs))
	}
	return most
}

// Seen returns how many packets have come from each address.
func (s *Sources) Seen() map[netip.Addr]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.seen)
}

// Unexpected returns the sources that are not among the entries, each "v4,v6".
func (s *Sources) Unexpected(entries ...string) (unexpected []netip.Addr) {
	allowed := strings.Split(strings.Join(entries, ","), ",")
	for addr := range s.Seen() {
		if !slices.Contains(allowed, addr.String()) {
			unexpected = append(unexpected, addr)
		}
	}
	return unexpected
}

// Record starts recording the sources of TCP and UDP packets to the share's port, until the test ends.
func (e *External) Record() *Sources {
	e.c.T.Helper()
	var conn *packet.Conn
	e.c.Must(lab.Outside.Netns().Do(func() (err error) {
		conn, err = packet.Listen(&net.Interface{}, packet.Datagram, unix.ETH_P_ALL, nil) // index 0 is every interface
		return err
	}))
	e.c.T.Cleanup(func() { conn.Close() })
	sources := &Sources{seen: map[netip.Addr]int{}, senders: map[netip.Addr][]string{}}
	go func() {
		buffer := make([]byte, 128)
		for n, mac, err := conn.ReadFrom(buffer); err == nil; n, mac, err = conn.ReadFrom(buffer) {
			if source, port := sourceAndPort(buffer[:n]); port == e.Port {
				sources.mu.Lock()
				sources.seen[source]++
				if !slices.Contains(sources.senders[source], mac.String()) {
					sources.senders[source] = append(sources.senders[source], mac.String())
				}
				sources.mu.Unlock()
			}
		}
	}()
	return sources
}

// sourceAndPort reads a TCP or UDP packet that has no options. The port, its destination's, is 0 for any other.
func sourceAndPort(p []byte) (source netip.Addr, port uint16) {
	transport := func(protocol byte) bool { return protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP }
	switch {
	case len(p) >= 24 && p[0] == 0x45 && transport(p[9]):
		return netip.AddrFrom4([4]byte(p[12:])), binary.BigEndian.Uint16(p[22:])
	case len(p) >= 44 && p[0]>>4 == 6 && transport(p[6]):
		return netip.AddrFrom16([16]byte(p[8:])), binary.BigEndian.Uint16(p[42:])
	default:
		return source, 0
	}
}
