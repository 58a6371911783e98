package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// IP records the addresses given to one port. Only Weft's leader writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=ips,singular=ip,shortName=ip
// +kubebuilder:printcolumn:name="V4IP",type=string,JSONPath=`.spec.v4IpAddress`
// +kubebuilder:printcolumn:name="V6IP",type=string,JSONPath=`.spec.v6IpAddress`
// +kubebuilder:printcolumn:name="Mac",type=string,JSONPath=`.spec.macAddress`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.spec.nodeName`
// +kubebuilder:printcolumn:name="Subnet",type=string,JSONPath=`.spec.subnet`
type IP struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec IPSpec `json:"spec"`
}

// IPList is a list of IP objects.
//
// +kubebuilder:object:root=true
type IPList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []IP `json:"items"`
}

// IPSpec describes an allocation and its holder.
type IPSpec struct {
	PodName   string `json:"podName,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// PodType is the kind of workload that keeps the address, such as StatefulSet.
	PodType  string `json:"podType,omitempty"`
	NodeName string `json:"nodeName,omitempty"`
	Subnet   string `json:"subnet,omitempty"`
	// IPAddress is the address, or "v4,v6".
	IPAddress     string   `json:"ipAddress,omitempty"`
	V4IPAddress   string   `json:"v4IpAddress,omitempty"`
	V6IPAddress   string   `json:"v6IpAddress,omitempty"`
	MACAddress    string   `json:"macAddress,omitempty"`
	ContainerID   string   `json:"containerID,omitempty"`
	AttachSubnets []string `json:"attachSubnets,omitempty"`
	AttachIPs     []string `json:"attachIps,omitempty"`
	AttachMACs    []string `json:"attachMacs,omitempty"`
}
