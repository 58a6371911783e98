// Package v1 holds the kubeovn.io/v1 kinds. They declare every field of
// Kube-OVN 1.17, so that its manifests apply unchanged, and refuse nothing that
// it accepts: values are judged later, and faults are reported in conditions.
//
// It holds types only, and touches nothing.
//
// +groupName=kubeovn.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of these kinds.
const GroupName = "kubeovn.io"

// SchemeGroupVersion is the group and version of these kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1"}

// The resources under which the API server serves BgpConfs and IPs.
var (
	BgpConfResource = SchemeGroupVersion.WithResource("bgp-confs")
	IPResource      = SchemeGroupVersion.WithResource("ips")
)

// AddToScheme registers the kinds with scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion,
		&BgpConf{}, &BgpConfList{},
		&IP{}, &IPList{},
		&IPPool{}, &IPPoolList{},
		&IptablesDnatRule{}, &IptablesDnatRuleList{},
		&IptablesEIP{}, &IptablesEIPList{},
		&IptablesFIPRule{}, &IptablesFIPRuleList{},
		&IptablesSnatRule{}, &IptablesSnatRuleList{},
		&OvnDnatRule{}, &OvnDnatRuleList{},
		&OvnEip{}, &OvnEipList{},
		&OvnFip{}, &OvnFipList{},
		&OvnSnatRule{}, &OvnSnatRuleList{},
		&ProviderNetwork{}, &ProviderNetworkList{},
		&Subnet{}, &SubnetList{},
		&Vlan{}, &VlanList{},
		&Vpc{}, &VpcList{},
		&VpcEgressGateway{}, &VpcEgressGatewayList{},
		&VpcNatGateway{}, &VpcNatGatewayList{},
	)
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
