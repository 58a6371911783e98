package nodeview

import (
	"testing"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

func TestOnlyAStatusThatDecidesAnEditRebuildsTheModel(t *testing.T) {
	subnet := func(applied string, used float64) *kubeovnv1.Subnet {
		return &kubeovnv1.Subnet{Status: kubeovnv1.SubnetStatus{Applied: &kubeovnv1.AppliedSubnet{CIDRBlock: applied}, V4UsingIPs: used}}
	}
	before := subnet("10.1.0.0/24", 1)
	for name, c := range map[string]struct {
		after *kubeovnv1.Subnet
		same  bool
	}{
		"another pod starts":      {subnet("10.1.0.0/24", 2), true},
		"the last pod goes":       {subnet("10.1.0.0/24", 0), false},
		"a held edit is accepted": {subnet("10.2.0.0/24", 1), false},
	} {
		if got := samePlace(before, c.after); got != c.same {
			t.Errorf("%s: samePlace = %v", name, got)
		}
	}
}

func TestOnlyAVpcsStoredPoliciesRebuildTheModel(t *testing.T) {
	vpc := func(conditions int, policies ...kubeovnv1.PolicyRoute) *kubeovnv1.Vpc {
		return &kubeovnv1.Vpc{Status: kubeovnv1.VpcStatus{Standby: true, Conditions: make([]kubeovnv1.Condition, conditions), AppliedPolicyRoutes: policies}}
	}
	for name, c := range map[string]struct {
		after *kubeovnv1.Vpc
		same  bool
	}{
		"another condition":    {vpc(2), true},
		"a policy is applied":  {vpc(1, kubeovnv1.PolicyRoute{Match: "tcp"}), false},
		"the status is erased": {vpc(0), false},
	} {
		if got := sameStoredPolicies(vpc(1), c.after); got != c.same {
			t.Errorf("%s: sameStoredPolicies = %v", name, got)
		}
	}
}
