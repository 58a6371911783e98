package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// IptablesEIP is an external address of a VpcNatGateway.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=iptables-eips,singular=iptables-eip,shortName=eip
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="ExternalSubnet",type=string,JSONPath=`.spec.externalSubnet`
// +kubebuilder:printcolumn:name="IP",type=string,JSONPath=`.status.ip`
// +kubebuilder:printcolumn:name="Mac",type=string,JSONPath=`.spec.macAddress`
// +kubebuilder:printcolumn:name="Nat",type=string,JSONPath=`.status.nat`
// +kubebuilder:printcolumn:name="NatGwDp",type=string,JSONPath=`.spec.natGwDp`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
type IptablesEIP struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   IptablesEIPSpec   `json:"spec"`
	Status IptablesEIPStatus `json:"status,omitzero"`
}

// IptablesEIPList is a list of IptablesEIP objects.
//
// +kubebuilder:object:root=true
type IptablesEIPList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IptablesEIP `json:"items"`
}

// IptablesEIPSpec is the wanted state of an IptablesEIP. Empty addresses are allocated.
type IptablesEIPSpec struct {
	// NatGwDp names the VpcNatGateway.
	NatGwDp        string `json:"natGwDp,omitempty"`
	ExternalSubnet string `json:"externalSubnet,omitempty"`
	V4IP           string `json:"v4ip,omitempty"`
	V6IP           string `json:"v6ip,omitempty"`
	MACAddress     string `json:"macAddress,omitempty"`
	QoSPolicy      string `json:"qosPolicy,omitempty"`
	Namespace      string `json:"namespace,omitempty"`
}

// IptablesEIPStatus is the observed state of an IptablesEIP.
type IptablesEIPStatus struct {
	Conditions []Condition `json:"conditions,omitempty"`
	Ready      bool        `json:"ready"`
	// IP is the IPv4 address, or else the IPv6 one.
	IP   string `json:"ip,omitempty"`
	V6IP string `json:"v6ip,omitempty"`
	// NAT lists the kinds of rule that use the address.
	NAT       string `json:"nat,omitempty"`
	QoSPolicy string `json:"qosPolicy,omitempty"`
	Redo      string `json:"redo,omitempty"`
}

// IptablesRuleStatus is what the statuses of a VpcNatGateway's rules share.
type IptablesRuleStatus struct {
	Conditions []Condition `json:"conditions,omitempty"`
	Ready      bool        `json:"ready"`
	// V4IP and V6IP are the IptablesEIP's.
	V4IP    string `json:"v4ip,omitempty"`
	V6IP    string `json:"v6ip,omitempty"`
	NatGwDp string `json:"natGwDp,omitempty"`
	Redo    string `json:"redo,omitempty"`
}

// IptablesFIPRule maps an IptablesEIP onto one address in the VPC, both ways.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=iptables-fip-rules,singular=iptables-fip-rule,shortName=fip
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Eip",type=string,JSONPath=`.spec.eip`
// +kubebuilder:printcolumn:name="V4ip",type=string,JSONPath=`.status.v4ip`
// +kubebuilder:printcolumn:name="InternalIp",type=string,JSONPath=`.spec.internalIp`
// +kubebuilder:printcolumn:name="V6ip",type=string,JSONPath=`.status.v6ip`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="NatGwDp",type=string,JSONPath=`.status.natGwDp`
type IptablesFIPRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   IptablesFIPRuleSpec   `json:"spec"`
	Status IptablesFIPRuleStatus `json:"status,omitzero"`
}

// IptablesFIPRuleList is a list of IptablesFIPRule objects.
//
// +kubebuilder:object:root=true
type IptablesFIPRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IptablesFIPRule `json:"items"`
}

// IptablesFIPRuleSpec is the wanted state of an IptablesFIPRule.
type IptablesFIPRuleSpec struct {
	EIP string `json:"eip,omitempty"`
	// InternalIP is an address, or one of each family with a comma between.
	InternalIP string `json:"internalIp,omitempty"`
}

// IptablesFIPRuleStatus is the observed state of an IptablesFIPRule.
type IptablesFIPRuleStatus struct {
	IptablesRuleStatus `json:",inline"`
	InternalIP         string `json:"internalIp,omitempty"`
}

// IptablesDnatRule forwards one port of an IptablesEIP to one port in the VPC.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=iptables-dnat-rules,singular=iptables-dnat-rule,shortName=dnat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Eip",type=string,JSONPath=`.spec.eip`
// +kubebuilder:printcolumn:name="Protocol",type=string,JSONPath=`.spec.protocol`
// +kubebuilder:printcolumn:name="V4ip",type=string,JSONPath=`.status.v4ip`
// +kubebuilder:printcolumn:name="V6ip",type=string,JSONPath=`.status.v6ip`
// +kubebuilder:printcolumn:name="InternalIp",type=string,JSONPath=`.spec.internalIp`
// +kubebuilder:printcolumn:name="ExternalPort",type=string,JSONPath=`.spec.externalPort`
// +kubebuilder:printcolumn:name="InternalPort",type=string,JSONPath=`.spec.internalPort`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="NatGwDp",type=string,JSONPath=`.status.natGwDp`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
type IptablesDnatRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   IptablesDnatRuleSpec   `json:"spec"`
	Status IptablesDnatRuleStatus `json:"status,omitzero"`
}

// IptablesDnatRuleList is a list of IptablesDnatRule objects.
//
// +kubebuilder:object:root=true
type IptablesDnatRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IptablesDnatRule `json:"items"`
}

// IptablesDnatRuleSpec is the wanted state of an IptablesDnatRule.
type IptablesDnatRuleSpec struct {
	DnatPorts `json:",inline"`
	EIP       string `json:"eip,omitempty"`
	// InternalIP is an address, or one of each family with a comma between.
	InternalIP string `json:"internalIp,omitempty"`
	// Type is exclusive, or share for rules that split one port's connections among them.
	// +kubebuilder:default=exclusive
	Type string `json:"type,omitempty"`
}

// IptablesDnatRuleStatus is the observed state of an IptablesDnatRule.
type IptablesDnatRuleStatus struct {
	IptablesRuleStatus `json:",inline"`
	DnatPorts          `json:",inline"`
	InternalIP         string `json:"internalIp,omitempty"`
}

// IptablesSnatRule translates sources in the VPC to an IptablesEIP's address.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=iptables-snat-rules,singular=iptables-snat-rule,shortName=snat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="EIP",type=string,JSONPath=`.spec.eip`
// +kubebuilder:printcolumn:name="V4ip",type=string,JSONPath=`.status.v4ip`
// +kubebuilder:printcolumn:name="V6ip",type=string,JSONPath=`.status.v6ip`
// +kubebuilder:printcolumn:name="InternalCIDR",type=string,JSONPath=`.spec.internalCIDR`
// +kubebuilder:printcolumn:name="NatGwDp",type=string,JSONPath=`.status.natGwDp`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
type IptablesSnatRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   IptablesSnatRuleSpec   `json:"spec"`
	Status IptablesSnatRuleStatus `json:"status,omitzero"`
}

// IptablesSnatRuleList is a list of IptablesSnatRule objects.
//
// +kubebuilder:object:root=true
type IptablesSnatRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IptablesSnatRule `json:"items"`
}

// IptablesSnatRuleSpec is the wanted state of an IptablesSnatRule.
type IptablesSnatRuleSpec struct {
	EIP string `json:"eip,omitempty"`
	// InternalCIDR is a prefix or an address, or several with commas between.
	InternalCIDR string `json:"internalCIDR,omitempty"`
}

// IptablesSnatRuleStatus is the observed state of an IptablesSnatRule.
type IptablesSnatRuleStatus struct {
	IptablesRuleStatus `json:",inline"`
	InternalCIDR       string `json:"internalCIDR,omitempty"`
}
