package network_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

func TestClientsWithAddressesOfTheInsideAreHidden(t *testing.T) {
	config := networktest.Config(t)
	m, _ := network.Resolve(config, networktest.Input(t, `
Vpc/red: {vpcPeerings: [{remoteVpc: hub, localConnectIP: 192.168.9.1}]}
Vpc/hub: {vpcPeerings: [{remoteVpc: red, localConnectIP: 192.168.9.2}, {remoteVpc: far, localConnectIP: 169.254.0.1}]}
Vpc/far: {vpcPeerings: [{remoteVpc: hub, localConnectIP: 169.254.0.2}]}
Vpc/apart: {}
Subnet/red-net: {vpc: red, cidrBlock: "10.1.0.0/24,fd00:1::/64"}
Subnet/hub-net: {vpc: hub, cidrBlock: 10.2.0.0/24}
Subnet/far-net: {vpc: far, cidrBlock: 10.3.0.0/24}
Subnet/apart-net: {vpc: apart, cidrBlock: 10.4.0.0/24}
Subnet/external: {vpc: red, provider: external.default, cidrBlock: 10.5.0.0/24}`))
	hidden, known := m.HiddenClients("red")
	if !known {
		t.Fatal("red shows no client")
	}
	for address, want := range map[string]bool{
		"10.1.0.9": true, "fd00:1::9": true, "10.2.0.9": true, "10.3.0.9": true, "192.168.9.2": true,
		config.Reserved[0].Addr().String(): true, config.ServiceCIDR[0].Addr().String(): true,
		"127.0.0.1": true, "fe80::1": true, "::ffff:10.1.0.9": true,
		"10.4.0.9": false, "10.5.0.9": false, "198.51.100.1": false, "2001:db8::1": false, "64:ff9b::c633:6401": false,
	} {
		if got := ipnet.Covers(hidden, netip.MustParseAddr(address)); got != want {
			t.Errorf("%s is hidden: %t, want %t", address, got, want)
		}
	}
	if _, known := m.HiddenClients("absent"); known {
		t.Error("a Vpc that does not exist shows clients")
	}
}

func TestAVpcWithTooManyRangesShowsNoClient(t *testing.T) {
	var objects strings.Builder
	objects.WriteString("Vpc/red: {}\n")
	for i := range 512 {
		fmt.Fprintf(&objects, "Subnet/net-%d: {vpc: red, cidrBlock: '172.%d.%d.0/25,fd00:%[1]d::/64'}\n", i, 20+i/256, i%256)
	}
	m, _ := network.Resolve(networktest.Config(t), networktest.Input(t, objects.String()))
	if hidden, known := m.HiddenClients("red"); known {
		t.Errorf("it shows all clients but %d ranges", len(hidden))
	}
}
