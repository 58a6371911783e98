package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VpcNatGateway is a next hop in a VPC that translates addresses to and from an external Subnet.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=vpc-nat-gateways,singular=vpc-nat-gateway,shortName=vpc-nat-gw
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Subnet",type=string,JSONPath=`.spec.subnet`
// +kubebuilder:printcolumn:name="IPs",type=string,JSONPath=`.status.lanIp`
// +kubebuilder:printcolumn:name="Replicas",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="BFD",type=boolean,JSONPath=`.spec.bfd.enabled`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type VpcNatGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   VpcNatGatewaySpec   `json:"spec"`
	Status VpcNatGatewayStatus `json:"status,omitzero"`
}

// VpcNatGatewayList is a list of VpcNatGateway objects.
//
// +kubebuilder:object:root=true
type VpcNatGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []VpcNatGateway `json:"items"`
}

// VpcNatGatewaySpec is the wanted state of a VpcNatGateway.
type VpcNatGatewaySpec struct {
	Vpc    string `json:"vpc,omitempty"`
	Subnet string `json:"subnet,omitempty"`
	// LanIP is the address in Subnet that the Vpc's routes name as their next hop.
	LanIP           string   `json:"lanIp,omitempty"`
	ExternalSubnets []string `json:"externalSubnets,omitempty"`
	// InternalSubnets and InternalCIDRs are sources that use the gateway without a route.
	InternalSubnets []string `json:"internalSubnets,omitempty"`
	InternalCIDRs   []string `json:"internalCIDRs,omitempty"`
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	Replicas int32 `json:"replicas,omitempty"`
	// Selector lists node labels, each as "key: value".
	Selector     []string            `json:"selector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	Affinity     corev1.Affinity     `json:"affinity,omitzero"`
	BFD          NatBFD              `json:"bfd,omitzero"`
	BgpSpeaker   NatBgpSpeaker       `json:"bgpSpeaker,omitzero"`
	Routes       []NatRoute          `json:"routes,omitempty"`
	NoDefaultEIP bool                `json:"noDefaultEIP,omitempty"`
	QoSPolicy    string              `json:"qosPolicy,omitempty"`
	Namespace    string              `json:"namespace,omitempty"`
	Annotations  map[string]string   `json:"annotations,omitempty"`
}

// NatBFD holds the timers of a VpcNatGateway's failover.
type NatBFD struct {
	// +kubebuilder:default=false
	Enabled bool `json:"enabled"`
	// +kubebuilder:default=1000
	MinRX int32 `json:"minRX,omitempty"`
	// +kubebuilder:default=1000
	MinTX int32 `json:"minTX,omitempty"`
	// +kubebuilder:default=3
	Multiplier int32 `json:"multiplier,omitempty"`
}

// NatBgpSpeaker names the routers that hear of a VpcNatGateway's addresses.
type NatBgpSpeaker struct {
	Enabled bool `json:"enabled,omitempty"`
	// +kubebuilder:validation:Format=int64
	ASN uint32 `json:"asn,omitempty"`
	// +kubebuilder:validation:Format=int64
	RemoteASN uint32   `json:"remoteAsn,omitempty"`
	Neighbors []string `json:"neighbors,omitempty"`
	// HoldTime is a duration, such as 90s.
	HoldTime              string   `json:"holdTime,omitempty"`
	RouterID              string   `json:"routerId,omitempty"`
	Password              string   `json:"password,omitempty"`
	EnableGracefulRestart bool     `json:"enableGracefulRestart,omitempty"`
	ExtraArgs             []string `json:"extraArgs,omitempty"`
}

// NatRoute is a route from a VpcNatGateway into its VPC.
type NatRoute struct {
	CIDR string `json:"cidr,omitempty"`
	// NextHopIP is an address, or "gateway" for the Subnet's.
	NextHopIP string `json:"nextHopIP,omitempty"`
}

// VpcNatGatewayStatus is the observed state of a VpcNatGateway.
type VpcNatGatewayStatus struct {
	Conditions      []Condition         `json:"conditions,omitempty"`
	Ready           bool                `json:"ready"`
	LanIP           string              `json:"lanIp,omitempty"`
	Replicas        int32               `json:"replicas,omitempty"`
	Workload        EgressWorkload      `json:"workload,omitzero"`
	ExternalSubnets []string            `json:"externalSubnets,omitempty"`
	InternalSubnets []string            `json:"internalSubnets,omitempty"`
	InternalCIDRs   []string            `json:"internalCIDRs,omitempty"`
	Selector        []string            `json:"selector,omitempty"`
	Tolerations     []corev1.Toleration `json:"tolerations,omitempty"`
	Affinity        corev1.Affinity     `json:"affinity,omitzero"`
	QoSPolicy       string              `json:"qosPolicy,omitempty"`
}
