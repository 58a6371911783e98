// Package v1 holds NetworkAttachmentDefinition, by which manifests name the
// node interface behind an external Subnet. Multus defines the same kind; Helm
// leaves a CRD alone if the cluster already has it.
//
// It holds types only, and touches nothing.
//
// +groupName=k8s.cni.cncf.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group of NetworkAttachmentDefinition.
const GroupName = "k8s.cni.cncf.io"

// SchemeGroupVersion is the group and version of NetworkAttachmentDefinition.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1"}

// Resource is where the API server serves NetworkAttachmentDefinitions.
var Resource = SchemeGroupVersion.WithResource("network-attachment-definitions")

// AddToScheme registers the kind with scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &NetworkAttachmentDefinition{}, &NetworkAttachmentDefinitionList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}

// NetworkAttachmentDefinition describes a network by its CNI configuration.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,path=network-attachment-definitions,singular=network-attachment-definition,shortName=net-attach-def
type NetworkAttachmentDefinition struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec NetworkAttachmentDefinitionSpec `json:"spec"`
}

// NetworkAttachmentDefinitionSpec holds the configuration.
type NetworkAttachmentDefinitionSpec struct {
	// Config is a CNI configuration or configuration list, as JSON.
	Config string `json:"config,omitempty"`
}

// NetworkAttachmentDefinitionList is a list of NetworkAttachmentDefinition objects.
//
// +kubebuilder:object:root=true
type NetworkAttachmentDefinitionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NetworkAttachmentDefinition `json:"items"`
}
