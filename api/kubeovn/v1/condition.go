package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Condition is one aspect of an object's state.
type Condition struct {
	Type string `json:"type,omitempty"`
	// Status is True, False or Unknown.
	Status metav1.ConditionStatus `json:"status,omitempty"`
	// Reason is a CamelCase word for programs.
	Reason string `json:"reason,omitempty"`
	// Message names the field at fault and the remedy.
	Message string `json:"message,omitempty"`
	// ObservedGeneration is the generation of the spec that was judged.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// LastUpdateTime is when any other field last changed.
	LastUpdateTime metav1.Time `json:"lastUpdateTime,omitzero"`
	// LastTransitionTime is when status last changed.
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitzero"`
}

// NodeCondition is a Condition that holds on one node, or on all if Node is empty.
type NodeCondition struct {
	Condition `json:",inline"`

	Node string `json:"node,omitempty"`
}
