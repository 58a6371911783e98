package v1

import (
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// RateLimitPolicy limits requests to a Gateway or a route, counting across all nodes.
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="gateway.networking.k8s.io/policy=inherited"
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Enforced",type=string,JSONPath=`.status.conditions[?(@.type=="Enforced")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RateLimitPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   RateLimitPolicySpec   `json:"spec,omitempty"`
	Status RateLimitPolicyStatus `json:"status,omitempty,omitzero"`
}

// RateLimitPolicyList is a list of RateLimitPolicy.
// +kubebuilder:object:root=true
type RateLimitPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RateLimitPolicy `json:"items"`
}

// RateLimitPolicySpec has a target and one of limits, defaults and overrides.
// +kubebuilder:pruning:PreserveUnknownFields
type RateLimitPolicySpec struct {
	TargetRef TargetRef `json:"targetRef"`
	// Limits stated here are atomic defaults.
	LimitSet `json:",inline"`
	// Defaults yield to a more specific policy.
	Defaults *MergeableLimitSet `json:"defaults,omitempty"`
	// Overrides prevail over a more specific policy.
	Overrides *MergeableLimitSet `json:"overrides,omitempty"`
}

// TargetRef names a Gateway, an HTTPRoute or a GRPCRoute, or a section of one.
type TargetRef struct {
	gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:",inline"`

	// Namespace, if given, must be the policy's own.
	Namespace string `json:"namespace,omitempty"`
}

// LimitSet is limits by name.
type LimitSet struct {
	Limits map[string]Limit `json:"limits,omitempty"`
	// When holds conditions for all the limits.
	When []Condition `json:"when,omitempty"`
}

// MergeableLimitSet is limits, and how they combine with another policy's.
// +kubebuilder:pruning:PreserveUnknownFields
type MergeableLimitSet struct {
	LimitSet `json:",inline"`
	// Strategy is atomic, the default, where one policy wins whole, or merge, where limits compete by name.
	// +kubebuilder:validation:Enum=atomic;merge
	Strategy string `json:"strategy,omitempty"`
}

// Limit applies all its rates to the requests that meet all its conditions.
// +kubebuilder:pruning:PreserveUnknownFields
type Limit struct {
	Rates []Rate `json:"rates,omitempty"`
	// Counters split the count: each combination of their values has its own.
	Counters []Counter   `json:"counters,omitempty"`
	When     []Condition `json:"when,omitempty"`
	// RouteSelectors narrows the limit to some of the route's rules (v1beta2).
	// +kubebuilder:validation:MaxItems=15
	RouteSelectors []RouteSelector `json:"routeSelectors,omitempty"`
}

// Rate is a number of requests per window (v1), or per duration and unit (v1beta2).
// +kubebuilder:pruning:PreserveUnknownFields
type Rate struct {
	Limit    *int64             `json:"limit"`
	Window   gatewayv1.Duration `json:"window,omitempty"`
	Duration int64              `json:"duration,omitempty"`
	// +kubebuilder:validation:Enum=second;minute;hour;day
	Unit string `json:"unit,omitempty"`
}

// Condition is a CEL predicate (v1), or a selector, operator and value (v1beta2).
// +kubebuilder:pruning:PreserveUnknownFields
type Condition struct {
	Predicate string `json:"predicate,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// +kubebuilder:validation:Enum=eq;neq;startswith;endswith;incl;excl;matches
	Operator string `json:"operator,omitempty"`
	Value    string `json:"value,omitempty"`
}

// Counter is an object with a CEL expression (v1), or a bare attribute name (v1beta2).
// +kubebuilder:validation:Type=""
// +kubebuilder:pruning:PreserveUnknownFields
type Counter struct {
	Expression string `json:"expression,omitempty"`
	Selector   string `json:"-"`
}

type counterObject struct {
	Expression string `json:"expression"`
}

// UnmarshalJSON accepts both forms.
func (c *Counter) UnmarshalJSON(data []byte) error {
	*c = Counter{}
	if json.Unmarshal(data, &c.Selector) == nil {
		return nil
	}
	var object counterObject
	if json.Unmarshal(data, &object) != nil {
		return errors.New("a counter must be an attribute's name, or an object with an expression")
	}
	c.Expression = object.Expression
	return nil
}

// MarshalJSON writes the form that was read.
func (c Counter) MarshalJSON() ([]byte, error) {
	if c.Selector != "" {
		return json.Marshal(c.Selector)
	}
	return json.Marshal(counterObject{Expression: c.Expression})
}

// RouteSelector picks the rules that state every field of one of its matches.
// +kubebuilder:pruning:PreserveUnknownFields
type RouteSelector struct {
	// Hostnames narrows the limit to some of the route's hostnames.
	Hostnames []gatewayv1.Hostname `json:"hostnames,omitempty"`
	// +kubebuilder:validation:MaxItems=8
	Matches []RouteMatch `json:"matches,omitempty"`
}

// RouteMatch is an HTTPRoute match with no defaults: what is left out selects any rule.
// +kubebuilder:pruning:PreserveUnknownFields
type RouteMatch struct {
	Path        *PathMatch                      `json:"path,omitempty"`
	Method      gatewayv1.HTTPMethod            `json:"method,omitempty"`
	Headers     []gatewayv1.HTTPHeaderMatch     `json:"headers,omitempty"`
	QueryParams []gatewayv1.HTTPQueryParamMatch `json:"queryParams,omitempty"`
}

// PathMatch is the path of a RouteMatch.
// +kubebuilder:pruning:PreserveUnknownFields
type PathMatch struct {
	// Type is PathPrefix by default.
	Type gatewayv1.PathMatchType `json:"type,omitempty"`
	// Value is / by default.
	Value string `json:"value,omitempty"`
}

// RateLimitPolicyStatus holds the conditions Accepted, Enforced, Available and Warning.
type RateLimitPolicyStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
