package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// VpcEgressGateway sends selected pods' outside traffic through fixed addresses.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,path=vpc-egress-gateways,singular=vpc-egress-gateway,shortName=vpc-egress-gw;veg
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.labelSelector
// +kubebuilder:printcolumn:name="Vpc",type=string,JSONPath=`.spec.vpc`
// +kubebuilder:printcolumn:name="Replicas",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="bfd",type=boolean,JSONPath=`.spec.bfd.enabled`
// +kubebuilder:printcolumn:name="External Subnet",type=string,JSONPath=`.spec.externalSubnet`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=boolean,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="Internal IPs",type=string,JSONPath=`.status.internalIPs`,priority=1
// +kubebuilder:printcolumn:name="External IPs",type=string,JSONPath=`.status.externalIPs`,priority=1
// +kubebuilder:printcolumn:name="Working Nodes",type=string,JSONPath=`.status.workload.nodes`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type VpcEgressGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   VpcEgressGatewaySpec   `json:"spec"`
	Status VpcEgressGatewayStatus `json:"status,omitzero"`
}

// VpcEgressGatewayList is a list of VpcEgressGateway objects.
//
// +kubebuilder:object:root=true
type VpcEgressGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []VpcEgressGateway `json:"items"`
}

// Values of VpcEgressGatewaySpec.TrafficPolicy.
const (
	TrafficPolicyCluster = "Cluster"
	TrafficPolicyLocal   = "Local"
)

// Values of VpcEgressGatewaySpec.PodAntiAffinity.
const (
	AntiAffinityRequired  = "Required"
	AntiAffinityPreferred = "Preferred"
)

// Values of VpcEgressGatewayStatus.Phase.
const (
	PhaseProcessing = "Processing"
	PhaseCompleted  = "Completed"
)

// VpcEgressGatewaySpec is the wanted state of a VpcEgressGateway.
//
// +kubebuilder:validation:XValidation:rule="!has(self.internalIPs) || size(self.internalIPs) == 0 || size(self.internalIPs) >= self.replicas",message="list an address for every replica, or none",fieldPath=".internalIPs"
// +kubebuilder:validation:XValidation:rule="!has(self.internalIPs) || size(self.internalIPs) == 0 || !has(self.internalIPPool) || size(self.internalIPPool) == 0",message="set internalIPs or internalIPPool, not both",fieldPath=".internalIPPool"
// +kubebuilder:validation:XValidation:rule="!has(self.externalIPs) || size(self.externalIPs) == 0 || size(self.externalIPs) >= self.replicas",message="list an address for every replica, or none",fieldPath=".externalIPs"
// +kubebuilder:validation:XValidation:rule="!has(self.externalIPs) || size(self.externalIPs) == 0 || !has(self.externalIPPool) || size(self.externalIPPool) == 0",message="set externalIPs or externalIPPool, not both",fieldPath=".externalIPPool"
// +kubebuilder:validation:XValidation:rule="(has(self.policies) && size(self.policies) > 0) || (has(self.selectors) && size(self.selectors) > 0)",message="add at least one entry to policies or selectors"
type VpcEgressGatewaySpec struct {
	// Vpc names the VPC served. Empty is the default VPC.
	Vpc string `json:"vpc,omitempty"`
	// Replicas is the number of forwarders, each with an external address.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Replicas *int32 `json:"replicas,omitempty"`
	// Prefix goes before the gateway's name in the names of its replicas.
	// +kubebuilder:validation:Pattern=`^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*[-\.]?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="prefix cannot be changed"
	Prefix string `json:"prefix,omitempty"`
	// Image is unused, because replicas are not pods.
	Image string `json:"image,omitempty"`
	// InternalSubnet holds the replicas' addresses in the VPC. Empty is the VPC's default Subnet.
	InternalSubnet string `json:"internalSubnet,omitempty"`
	// ExternalSubnet holds the replicas' outside addresses.
	// +required
	ExternalSubnet string `json:"externalSubnet,omitempty"`
	// InternalIPs has an address, or "v4,v6", for each replica.
	// +listType=set
	InternalIPs []string `json:"internalIPs,omitempty"`
	// ExternalIPs has an address, or "v4,v6", for each replica.
	// +listType=set
	ExternalIPs []string `json:"externalIPs,omitempty"`
	// InternalIPPool names an IPPool to use in place of internalIPs.
	InternalIPPool string `json:"internalIPPool,omitempty"`
	// ExternalIPPool names an IPPool to use in place of externalIPs.
	ExternalIPPool string `json:"externalIPPool,omitempty"`
	// Policies select traffic by source address.
	Policies []EgressPolicy `json:"policies,omitempty"`
	// Selectors select traffic by the labels of its pod.
	Selectors []EgressSelector `json:"selectors,omitempty"`
	// TrafficPolicy Local prefers a replica on the sender's node.
	// +kubebuilder:default=Cluster
	// +kubebuilder:validation:Enum=Local;Cluster
	TrafficPolicy string `json:"trafficPolicy,omitempty"`
	// BFD configures the sessions between the VPC's bfdPort and the replicas.
	BFD EgressBFD `json:"bfd,omitzero"`
	// NodeSelector limits the replicas to nodes that match any one term.
	NodeSelector []EgressNodeSelector `json:"nodeSelector,omitempty"`
	// Tolerations let replicas run on tainted nodes.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// PodAntiAffinity Preferred lets replicas share a node.
	// +kubebuilder:default=Required
	// +kubebuilder:validation:Enum=Required;Preferred
	PodAntiAffinity string `json:"podAntiAffinity,omitempty"`
	// Resources is unused, because replicas are not pods.
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Bandwidth limits each replica.
	Bandwidth *EgressBandwidth `json:"bandwidth,omitempty"`
	// BgpConf names the BgpConf whose neighbours learn the gateway's routes.
	BgpConf string `json:"bgpConf,omitempty"`
	// EvpnConf names an EVPN configuration.
	EvpnConf string `json:"evpnConf,omitempty"`
	// Observability configures metrics and flow logs.
	Observability *EgressObservability `json:"observability,omitempty"`
}

// EgressPolicy selects sources.
//
// +kubebuilder:validation:XValidation:rule="has(self.ipBlocks) || has(self.subnets)",message="set ipBlocks or subnets"
type EgressPolicy struct {
	// SNAT translates the sources to the replica's external address.
	// +kubebuilder:default=false
	SNAT bool `json:"snat"`
	// IPBlocks are source addresses and prefixes.
	// +listType=set
	IPBlocks []string `json:"ipBlocks,omitempty"`
	// Subnets stand for their CIDRs.
	// +listType=set
	Subnets []string `json:"subnets,omitempty"`
}

// EgressSelector selects the pods that match both selectors. An absent one matches all.
type EgressSelector struct {
	// +kubebuilder:validation:XValidation:rule="has(self.matchLabels) || has(self.matchExpressions)",message="set matchLabels or matchExpressions, or leave the selector out to match everything"
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// +kubebuilder:validation:XValidation:rule="has(self.matchLabels) || has(self.matchExpressions)",message="set matchLabels or matchExpressions, or leave the selector out to match everything"
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`
}

// EgressBFD holds a gateway's BFD timers.
type EgressBFD struct {
	// Enabled needs the Vpc's bfdPort.
	// +kubebuilder:default=false
	Enabled bool `json:"enabled"`
	// MinRX is the shortest interval between received packets, in milliseconds.
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600000
	MinRX int32 `json:"minRX,omitempty"`
	// MinTX is the shortest interval between sent packets, in milliseconds.
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600000
	MinTX int32 `json:"minTX,omitempty"`
	// Multiplier is how many packets may be missed.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600000
	Multiplier int32 `json:"multiplier,omitempty"`
}

// EgressNodeSelector matches the nodes that meet all of its requirements.
type EgressNodeSelector struct {
	MatchLabels      map[string]string                `json:"matchLabels,omitempty"`
	MatchExpressions []corev1.NodeSelectorRequirement `json:"matchExpressions,omitempty"`
	MatchFields      []corev1.NodeSelectorRequirement `json:"matchFields,omitempty"`
}

// EgressBandwidth holds rates, each in Mbit/s or as a quantity such as 1G.
type EgressBandwidth struct {
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^([0-9]+|([0-9]*\.)?[0-9]+[MG]i?)$`
	Ingress *intstr.IntOrString `json:"ingress,omitempty"`
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^([0-9]+|([0-9]*\.)?[0-9]+[MG]i?)$`
	Egress *intstr.IntOrString `json:"egress,omitempty"`
}

// VpcEgressGatewayStatus is the observed state of a VpcEgressGateway.
type VpcEgressGatewayStatus struct {
	Conditions []Condition `json:"conditions,omitempty"`
	// Ready is true when every replica forwards.
	// +kubebuilder:default=false
	Ready bool `json:"ready"`
	// +kubebuilder:default=Pending
	// +kubebuilder:validation:Enum=Pending;Processing;Completed
	Phase    string `json:"phase,omitempty"`
	Replicas int32  `json:"replicas"`
	// LabelSelector serves the scale subresource.
	LabelSelector string `json:"labelSelector,omitempty"`
	// InternalIPs has one entry for each running replica.
	InternalIPs []string `json:"internalIPs,omitempty"`
	// ExternalIPs has one entry for each running replica.
	ExternalIPs []string       `json:"externalIPs,omitempty"`
	Workload    EgressWorkload `json:"workload,omitzero"`
}

// EgressWorkload says what runs the replicas, and where.
type EgressWorkload struct {
	APIVersion string   `json:"apiVersion,omitempty"`
	Kind       string   `json:"kind,omitempty"`
	Name       string   `json:"name,omitempty"`
	Nodes      []string `json:"nodes,omitempty"`
}
