package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// The Vpc has no route to the outside at first.
func TestTheWayBackCarriesOnlyReplies(t *testing.T) {
	Slow(t)
	s := newInboundScene(Disruptive(t))
	c, pod, outside := s.c, s.pods[0], s.c.Host(lab.Outside)
	labelExternalGateways(c, "node2")
	c.Update(s.tenant.Vpc, func() {
		s.tenant.Vpc.Spec.EnableExternal, s.tenant.Vpc.Spec.ExtraExternalSubnets = true, []string{s.external.Subnet}
	})
	natObject(c, "OvnEip", "shared", "externalSubnet: %s, v4Ip: %s, v6Ip: '%s'", s.external.Subnet, s.shared[0], s.shared[1])
	rule := natObject(c, "OvnDnatRule", "udp", "ovnEip: %s, protocol: udp, externalPort: '81', internalPort: '81', ipName: pod0.%s",
		c.Name("shared"), s.tenant.Name)
	awaitReady(c, rule)
	s.callFromAfar()

	const size, clientPort = 4096, 7381
	server, client, buffer := pod.ListenUDP(81), outside.ListenUDP(clientPort), make([]byte, 2*size)
	for _, public := range s.shared {
		c.Eventually("a reply in fragments", func() error {
			deadline := time.Now().Add(time.Second)
			_, _ = server.SetReadDeadline(deadline), client.SetReadDeadline(deadline)
			_, _ = client.WriteToUDPAddrPort([]byte("?"), netip.AddrPortFrom(public, 81))
			_, from, err := server.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return err
			}
			_, _ = server.WriteToUDPAddrPort(buffer[:size], from)
			n, sender, err := client.ReadFromUDPAddrPort(buffer)
			if err == nil && (n != size || sender.Addr().Unmap() != public) {
				return fmt.Errorf("%s sent %d bytes", sender, n)
			}
			return err
		})
	}

	// The replica follows the Vpc's routes.
	bystander := outside.ListenUDP(clientPort + 1)
	leaves := func(to netip.Addr) error {
		_, _ = server.WriteToUDPAddrPort([]byte("!"), netip.AddrPortFrom(to, clientPort+1))
		_ = bystander.SetReadDeadline(time.Now().Add(time.Second))
		_, err := bystander.Read(buffer)
		return err
	}
	for _, to := range Internet {
		if leaves(to) == nil {
			t.Errorf("the forwarded port reaches %s with no route", to)
		}
	}
	c.Update(s.tenant.Vpc, func() {
		s.tenant.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{{CIDR: "0.0.0.0/0", NextHopIP: ExternalRouter[0].String()}}
	})
	natObject(c, "OvnSnatRule", "out", "ovnEip: %s, ipName: pod0.%s", c.Name("shared"), s.tenant.Name)
	c.Eventually("the pod to leave by the route", func() error { return leaves(Internet[0]) })

	natObject(c, "VpcNatGateway", "nat", "vpc: %s, subnet: %s, externalSubnets: [%s]", s.tenant.Name, s.tenant.Subnet.Name, s.external.Subnet)
	natObject(c, "IptablesEIP", "eip", "natGwDp: %s", c.Name("nat"))
	second := natObject(c, "IptablesFIPRule", "fip", "eip: %s, internalIp: %s", c.Name("eip"), pod.IPv4)
	c.AwaitCondition(second, "Warning", metav1.ConditionTrue, rule.GetName())
}
