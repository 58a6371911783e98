package network_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

func TestEnableExternalMeansTheSubnetThatTheChartNames(t *testing.T) {
	input := networktest.Input(t, `
Vpc/blue: {enableExternal: true}
Subnet/uplink: {vlan: tagged, cidrBlock: 198.51.100.0/24}`)
	config := networktest.Config(t)
	if _, problems := network.Resolve(config, input); !strings.Contains(fmt.Sprint(problems), "network.externalSubnet") {
		t.Errorf("the problems do not name the setting: %v", problems)
	}

	config.ExternalSubnet = "uplink"
	model, problems := network.Resolve(config, input)
	if links := model.Vpcs["blue"].Externals; len(problems) > 0 || len(links) != 1 || links[0].Subnet.Name != "uplink" {
		t.Errorf("got the links %v and the problems %v", links, problems)
	}
}
