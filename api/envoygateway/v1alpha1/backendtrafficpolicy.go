package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// BackendTrafficPolicy sets how the proxy treats the traffic of Gateways and routes.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=btp,categories=envoy-gateway
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.ancestors[0].conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BackendTrafficPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   BackendTrafficPolicySpec `json:"spec"`
	Status gatewayv1.PolicyStatus   `json:"status,omitempty,omitzero"`
}

// BackendTrafficPolicyList is a list of BackendTrafficPolicy.
// +kubebuilder:object:root=true
type BackendTrafficPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []BackendTrafficPolicy `json:"items"`
}

// Targets says what a policy attaches to, within its own namespace.
type Targets struct {
	// TargetRef is the older, single form of TargetRefs.
	TargetRef *gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:"targetRef,omitempty"`
	// TargetRefs names Gateways, listeners, routes or route rules.
	TargetRefs []gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:"targetRefs,omitempty"`
	// TargetSelectors picks Gateways or routes by label.
	TargetSelectors []TargetSelector `json:"targetSelectors,omitempty"`
}

// TargetSelector picks objects of one kind by label.
// +kubebuilder:pruning:PreserveUnknownFields
type TargetSelector struct {
	Group            string                            `json:"group,omitempty"`
	Kind             string                            `json:"kind"`
	MatchLabels      map[string]string                 `json:"matchLabels,omitempty"`
	MatchExpressions []metav1.LabelSelectorRequirement `json:"matchExpressions,omitempty"`
}

// BackendTrafficPolicySpec holds the targets and one block per feature.
// +kubebuilder:pruning:PreserveUnknownFields
type BackendTrafficPolicySpec struct {
	Targets `json:",inline"`

	// MergeType, StrategicMerge or JSONMerge, lays a route's policy over its listener's or Gateway's.
	// Without it the most specific policy applies alone.
	MergeType string `json:"mergeType,omitempty"`

	CircuitBreaker *CircuitBreaker `json:"circuitBreaker,omitempty"`
	// Compression is the older name of Compressor.
	Compression []Compressor `json:"compression,omitempty"`
	// Compressor lists the encodings offered for responses.
	Compressor     []Compressor    `json:"compressor,omitempty"`
	Connection     *Connection     `json:"connection,omitempty"`
	DNS            *DNS            `json:"dns,omitempty"`
	FaultInjection *FaultInjection `json:"faultInjection,omitempty"`
	HealthCheck    *HealthCheck    `json:"healthCheck,omitempty"`
	HTTP2          *HTTP2          `json:"http2,omitempty"`
	// HTTPUpgrade lists the upgrades allowed, in place of the default, websocket.
	HTTPUpgrade   []Upgrade      `json:"httpUpgrade,omitempty"`
	LoadBalancer  *LoadBalancer  `json:"loadBalancer,omitempty"`
	ProxyProtocol *ProxyProtocol `json:"proxyProtocol,omitempty"`
	RateLimit     *RateLimit     `json:"rateLimit,omitempty"`
	RequestBuffer *RequestBuffer `json:"requestBuffer,omitempty"`
	// ResponseOverride replaces responses by status; the first match wins.
	ResponseOverride []ResponseOverride `json:"responseOverride,omitempty"`
	Retry            *Retry             `json:"retry,omitempty"`
	TCPKeepalive     *TCPKeepalive      `json:"tcpKeepalive,omitempty"`
	Telemetry        *Telemetry         `json:"telemetry,omitempty"`
	Timeout          *Timeout           `json:"timeout,omitempty"`
	// UseClientProtocol speaks to the backend in the client's HTTP version.
	UseClientProtocol *bool `json:"useClientProtocol,omitempty"`
}

// Compressor offers one content encoding.
// +kubebuilder:pruning:PreserveUnknownFields
type Compressor struct {
	// +kubebuilder:validation:Enum=Gzip;Brotli;Zstd
	Type   string           `json:"type"`
	Brotli *EncodingOptions `json:"brotli,omitempty"`
	Gzip   *EncodingOptions `json:"gzip,omitempty"`
	Zstd   *EncodingOptions `json:"zstd,omitempty"`
	// MinContentLength is the smallest body worth compressing; 30 bytes by default.
	MinContentLength *intstr.IntOrString `json:"minContentLength,omitempty"`
}

// EncodingOptions has no settings, and may be left out.
// +kubebuilder:pruning:PreserveUnknownFields
type EncodingOptions struct{}

// FaultInjection delays or fails a share of requests, the delay coming first.
// +kubebuilder:pruning:PreserveUnknownFields
type FaultInjection struct {
	Delay *FaultDelay `json:"delay,omitempty"`
	Abort *FaultAbort `json:"abort,omitempty"`
}

// FaultDelay holds requests back.
// +kubebuilder:pruning:PreserveUnknownFields
type FaultDelay struct {
	FixedDelay gatewayv1.Duration `json:"fixedDelay"`
	// Percentage of requests delayed; 100 by default.
	Percentage *float64 `json:"percentage,omitempty"`
}

// FaultAbort answers requests with either an HTTP or a gRPC status.
// +kubebuilder:pruning:PreserveUnknownFields
type FaultAbort struct {
	// +kubebuilder:validation:Minimum=200
	// +kubebuilder:validation:Maximum=600
	HTTPStatus *int32 `json:"httpStatus,omitempty"`
	GRPCStatus *int32 `json:"grpcStatus,omitempty"`
	// Percentage of requests aborted; 100 by default.
	Percentage *float64 `json:"percentage,omitempty"`
}

// RequestBuffer reads each request's whole body before forwarding it.
// +kubebuilder:pruning:PreserveUnknownFields
type RequestBuffer struct {
	// Limit is the largest body accepted; a larger one gets 413.
	Limit *intstr.IntOrString `json:"limit,omitempty"`
}

// Telemetry holds the routes' observability settings.
// +kubebuilder:pruning:PreserveUnknownFields
type Telemetry struct {
	Tracing *Tracing `json:"tracing,omitempty"`
}

// Tracing sends a span per sampled request to the proxy's OTLP collector.
// +kubebuilder:pruning:PreserveUnknownFields
type Tracing struct {
	// SamplingFraction applies to requests that carry no sampling decision; all of them by default.
	SamplingFraction *gatewayv1.Fraction `json:"samplingFraction,omitempty"`
	// CustomTags become span attributes.
	CustomTags map[string]CustomTag `json:"customTags,omitempty"`
}

// CustomTag says where a span attribute's value comes from.
// +kubebuilder:pruning:PreserveUnknownFields
type CustomTag struct {
	// +kubebuilder:validation:Enum=Literal;Environment;RequestHeader
	Type          string      `json:"type,omitempty"`
	Literal       *LiteralTag `json:"literal,omitempty"`
	Environment   *NamedTag   `json:"environment,omitempty"`
	RequestHeader *NamedTag   `json:"requestHeader,omitempty"`
}

// LiteralTag is a fixed value.
// +kubebuilder:pruning:PreserveUnknownFields
type LiteralTag struct {
	Value string `json:"value"`
}

// NamedTag is the value of a variable or header, or a default in its absence.
// +kubebuilder:pruning:PreserveUnknownFields
type NamedTag struct {
	Name         string `json:"name"`
	DefaultValue string `json:"defaultValue,omitempty"`
}
