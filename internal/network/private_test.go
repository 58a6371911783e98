package network_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

func TestPrivateSubnetInTheDefaultVpcAdmitsTheNodesAndWhatItLists(t *testing.T) {
	subnet := networktest.Model(t, "Subnet/vault: {cidrBlock: 10.40.0.0/24, private: true, allowSubnets: [10.41.0.0/24]}").Subnets["vault"]
	var allowed []string
	for _, acl := range subnet.ACLs {
		if acl.Action == network.ACLAllowRelated {
			allowed = append(allowed, acl.Match)
		}
	}
	want := []string{
		"ip4.src == 10.40.0.0/24 && ip4.dst == 10.40.0.0/24",
		"ip4.src == 100.64.0.0/16 && ip4.dst == 10.40.0.0/24",
		"ip4.src == 10.40.0.0/24 && ip4.dst == 10.41.0.0/24",
		"ip4.src == 10.41.0.0/24 && ip4.dst == 10.40.0.0/24",
	}
	if diff := cmp.Diff(want, allowed); diff != "" {
		t.Error(diff)
	}
	if !slices.ContainsFunc(subnet.ACLs, func(acl network.ACL) bool { return acl.Action == network.ACLDrop }) {
		t.Errorf("nothing is dropped: %v", subnet.ACLs)
	}
}
