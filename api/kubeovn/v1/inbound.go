package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// OvnFip maps an OvnEip onto one address in a VPC, both ways.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=ovn-fips,singular=ovn-fip,shortName=ofip
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.status.vpc`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="V4Eip",type=string,JSONPath=`.status.v4Eip`
// +kubebuilder:printcolumn:name="V6Eip",type=string,JSONPath=`.status.v6Eip`
// +kubebuilder:printcolumn:name="V4Ip",type=string,JSONPath=`.status.v4Ip`
// +kubebuilder:printcolumn:name="V6Ip",type=string,JSONPath=`.status.v6Ip`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="IpType",type=string,JSONPath=`.spec.ipType`
// +kubebuilder:printcolumn:name="IpName",type=string,JSONPath=`.spec.ipName`
type OvnFip struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   OvnFipSpec   `json:"spec"`
	Status OvnFipStatus `json:"status,omitzero"`
}

// OvnFipList is a list of OvnFip objects.
//
// +kubebuilder:object:root=true
type OvnFipList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OvnFip `json:"items"`
}

// OvnTarget names an address in a VPC, by IP object or by Vpc and address.
type OvnTarget struct {
	// IPType is ip or vip.
	IPType string `json:"ipType,omitempty"`
	IPName string `json:"ipName,omitempty"`
	Vpc    string `json:"vpc,omitempty"`
	V4IP   string `json:"v4Ip,omitempty"`
	V6IP   string `json:"v6Ip,omitempty"`
}

// OvnMapping is what an OvnFip or an OvnDnatRule has put in force.
type OvnMapping struct {
	Conditions []Condition `json:"conditions,omitempty"`
	Ready      bool        `json:"ready"`
	Vpc        string      `json:"vpc,omitempty"`
	V4Eip      string      `json:"v4Eip,omitempty"`
	V6Eip      string      `json:"v6Eip,omitempty"`
	V4IP       string      `json:"v4Ip,omitempty"`
	V6IP       string      `json:"v6Ip,omitempty"`
}

// OvnFipSpec is the wanted state of an OvnFip.
type OvnFipSpec struct {
	OvnTarget `json:",inline"`
	OvnEip    string `json:"ovnEip,omitempty"`
	// Type is centralized or distributed.
	Type string `json:"type,omitempty"`
}

// OvnFipStatus is the observed state of an OvnFip.
type OvnFipStatus struct {
	OvnMapping `json:",inline"`
	MACAddress string `json:"macAddress,omitempty"`
}

// OvnDnatRule forwards one port of an OvnEip to one port in a VPC.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=ovn-dnat-rules,singular=ovn-dnat-rule,shortName=odnat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.status.vpc`
// +kubebuilder:printcolumn:name="Eip",type=string,JSONPath=`.spec.ovnEip`
// +kubebuilder:printcolumn:name="Protocol",type=string,JSONPath=`.status.protocol`
// +kubebuilder:printcolumn:name="V4Eip",type=string,JSONPath=`.status.v4Eip`
// +kubebuilder:printcolumn:name="V6Eip",type=string,JSONPath=`.status.v6Eip`
// +kubebuilder:printcolumn:name="V4Ip",type=string,JSONPath=`.status.v4Ip`
// +kubebuilder:printcolumn:name="V6Ip",type=string,JSONPath=`.status.v6Ip`
// +kubebuilder:printcolumn:name="InternalPort",type=string,JSONPath=`.status.internalPort`
// +kubebuilder:printcolumn:name="ExternalPort",type=string,JSONPath=`.status.externalPort`
// +kubebuilder:printcolumn:name="IpName",type=string,JSONPath=`.spec.ipName`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
type OvnDnatRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   OvnDnatRuleSpec   `json:"spec"`
	Status OvnDnatRuleStatus `json:"status,omitzero"`
}

// OvnDnatRuleList is a list of OvnDnatRule objects.
//
// +kubebuilder:object:root=true
type OvnDnatRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OvnDnatRule `json:"items"`
}

// DnatPorts are the two ends of a forwarded port.
type DnatPorts struct {
	// Protocol is tcp or udp.
	Protocol     string `json:"protocol,omitempty"`
	ExternalPort string `json:"externalPort,omitempty"`
	InternalPort string `json:"internalPort,omitempty"`
}

// OvnDnatRuleSpec is the wanted state of an OvnDnatRule.
type OvnDnatRuleSpec struct {
	OvnTarget `json:",inline"`
	DnatPorts `json:",inline"`
	OvnEip    string `json:"ovnEip,omitempty"`
}

// OvnDnatRuleStatus is the observed state of an OvnDnatRule.
type OvnDnatRuleStatus struct {
	OvnMapping `json:",inline"`
	DnatPorts  `json:",inline"`
	IPName     string `json:"ipName,omitempty"`
}
