package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// OvnEip is an address on an external Subnet, for a VPC router's port or its NAT.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=ovn-eips,singular=ovn-eip,shortName=oeip
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="V4IP",type=string,JSONPath=`.status.v4Ip`
// +kubebuilder:printcolumn:name="V6IP",type=string,JSONPath=`.status.v6Ip`
// +kubebuilder:printcolumn:name="Mac",type=string,JSONPath=`.status.macAddress`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.status.type`
// +kubebuilder:printcolumn:name="Nat",type=string,JSONPath=`.status.nat`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="ExternalSubnet",type=string,JSONPath=`.spec.externalSubnet`
type OvnEip struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   OvnEipSpec   `json:"spec"`
	Status OvnEipStatus `json:"status,omitzero"`
}

// OvnEipList is a list of OvnEip objects.
//
// +kubebuilder:object:root=true
type OvnEipList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OvnEip `json:"items"`
}

// OvnEipSpec is the wanted state of an OvnEip. Empty addresses are allocated.
type OvnEipSpec struct {
	ExternalSubnet string `json:"externalSubnet,omitempty"`
	V4IP           string `json:"v4Ip,omitempty"`
	V6IP           string `json:"v6Ip,omitempty"`
	MACAddress     string `json:"macAddress,omitempty"`
	// Type is nat, lrp or lsp.
	Type string `json:"type,omitempty"`
}

// OvnEipStatus is the observed state of an OvnEip.
type OvnEipStatus struct {
	Conditions []Condition `json:"conditions,omitempty"`
	Ready      bool        `json:"ready"`
	V4IP       string      `json:"v4Ip,omitempty"`
	V6IP       string      `json:"v6Ip,omitempty"`
	MACAddress string      `json:"macAddress,omitempty"`
	Type       string      `json:"type,omitempty"`
	// NAT lists the kinds of rule that use the address.
	NAT string `json:"nat,omitempty"`
}

// OvnSnatRule translates sources in a VPC to an OvnEip's address.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=ovn-snat-rules,singular=ovn-snat-rule,shortName=osnat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.status.vpc`
// +kubebuilder:printcolumn:name="V4Eip",type=string,JSONPath=`.status.v4Eip`
// +kubebuilder:printcolumn:name="V6Eip",type=string,JSONPath=`.status.v6Eip`
// +kubebuilder:printcolumn:name="V4IpCidr",type=string,JSONPath=`.status.v4IpCidr`
// +kubebuilder:printcolumn:name="V6IpCidr",type=string,JSONPath=`.status.v6IpCidr`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
type OvnSnatRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   OvnSnatRuleSpec   `json:"spec"`
	Status OvnSnatRuleStatus `json:"status,omitzero"`
}

// OvnSnatRuleList is a list of OvnSnatRule objects.
//
// +kubebuilder:object:root=true
type OvnSnatRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OvnSnatRule `json:"items"`
}

// OvnSnatRuleSpec names the sources by Subnet, by IP object, or by Vpc and prefix.
type OvnSnatRuleSpec struct {
	// OvnEip names the address to translate to.
	OvnEip    string `json:"ovnEip,omitempty"`
	VpcSubnet string `json:"vpcSubnet,omitempty"`
	IPName    string `json:"ipName,omitempty"`
	Vpc       string `json:"vpc,omitempty"`
	V4IPCIDR  string `json:"v4IpCidr,omitempty"`
	V6IPCIDR  string `json:"v6IpCidr,omitempty"`
}

// OvnSnatRuleStatus is the observed state of an OvnSnatRule.
type OvnSnatRuleStatus struct {
	Conditions []Condition `json:"conditions,omitempty"`
	Ready      bool        `json:"ready"`
	Vpc        string      `json:"vpc,omitempty"`
	V4Eip      string      `json:"v4Eip,omitempty"`
	V6Eip      string      `json:"v6Eip,omitempty"`
	V4IPCIDR   string      `json:"v4IpCidr,omitempty"`
	V6IPCIDR   string      `json:"v6IpCidr,omitempty"`
}
