package v1alpha1

import gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

// HealthCheck takes failing endpoints out of rotation.
// +kubebuilder:pruning:PreserveUnknownFields
type HealthCheck struct {
	Active  *ActiveCheck  `json:"active,omitempty"`
	Passive *PassiveCheck `json:"passive,omitempty"`
	// PanicThreshold is the healthy percentage below which health is disregarded; 50 by default, 0 for never.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	PanicThreshold *int32 `json:"panicThreshold,omitempty"`
}

// ActiveCheck probes each endpoint.
// +kubebuilder:pruning:PreserveUnknownFields
type ActiveCheck struct {
	// +kubebuilder:validation:Enum=HTTP;TCP;GRPC
	Type string `json:"type"`
	// Interval is 3s by default.
	Interval gatewayv1.Duration `json:"interval,omitempty"`
	// Timeout is 1s by default.
	Timeout gatewayv1.Duration `json:"timeout,omitempty"`
	// InitialJitter is the longest random wait before the first probe.
	InitialJitter gatewayv1.Duration `json:"initialJitter,omitempty"`
	// UnhealthyThreshold is how many failures in a row take an endpoint out; 3 by default.
	// +kubebuilder:validation:Minimum=1
	UnhealthyThreshold *int32 `json:"unhealthyThreshold,omitempty"`
	// HealthyThreshold is how many passes in a row bring it back; 1 by default.
	// +kubebuilder:validation:Minimum=1
	HealthyThreshold *int32     `json:"healthyThreshold,omitempty"`
	HTTP             *HTTPCheck `json:"http,omitempty"`
	TCP              *TCPCheck  `json:"tcp,omitempty"`
	GRPC             *GRPCCheck `json:"grpc,omitempty"`
}

// HTTPCheck probes with a request.
// +kubebuilder:pruning:PreserveUnknownFields
type HTTPCheck struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Path string `json:"path"`
	// Hostname is the route's by default.
	Hostname string `json:"hostname,omitempty"`
	// Method is GET by default.
	Method string `json:"method,omitempty"`
	// ExpectedStatuses is 200 alone by default.
	ExpectedStatuses []int32 `json:"expectedStatuses,omitempty"`
	// ExpectedResponse must occur in the body.
	ExpectedResponse *Payload `json:"expectedResponse,omitempty"`
}

// TCPCheck probes by connecting, and perhaps by exchanging bytes.
// +kubebuilder:pruning:PreserveUnknownFields
type TCPCheck struct {
	Send    *Payload `json:"send,omitempty"`
	Receive *Payload `json:"receive,omitempty"`
}

// GRPCCheck probes with grpc.health.v1.Health/Check.
// +kubebuilder:pruning:PreserveUnknownFields
type GRPCCheck struct {
	// Service is empty for the server as a whole.
	Service string `json:"service,omitempty"`
}

// Payload is bytes, given as text or in base64.
// +kubebuilder:pruning:PreserveUnknownFields
type Payload struct {
	// +kubebuilder:validation:Enum=Text;Binary
	Type   string  `json:"type"`
	Text   *string `json:"text,omitempty"`
	Binary []byte  `json:"binary,omitempty"`
}

// PassiveCheck ejects endpoints that fail real requests. A count of zero switches its detector off.
// +kubebuilder:pruning:PreserveUnknownFields
type PassiveCheck struct {
	// Interval separates the sweeps that end ejections and compare endpoints; 3s by default.
	Interval gatewayv1.Duration `json:"interval,omitempty"`
	// BaseEjectionTime is multiplied by the number of recent ejections; 30s by default.
	BaseEjectionTime gatewayv1.Duration `json:"baseEjectionTime,omitempty"`
	// Consecutive5xxErrors is 5 by default.
	Consecutive5xxErrors *int32 `json:"consecutive5XxErrors,omitempty"`
	// ConsecutiveGatewayErrors counts 502, 503 and 504; off by default.
	ConsecutiveGatewayErrors *int32 `json:"consecutiveGatewayErrors,omitempty"`
	// SplitExternalLocalOriginErrors counts connection failures and timeouts apart from the endpoint's own answers.
	SplitExternalLocalOriginErrors bool `json:"splitExternalLocalOriginErrors,omitempty"`
	// ConsecutiveLocalOriginFailures applies when errors are split; 5 by default.
	ConsecutiveLocalOriginFailures *int32 `json:"consecutiveLocalOriginFailures,omitempty"`
	// FailurePercentageThreshold ejects an endpoint that fails this share of a sweep's requests; off by default.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	FailurePercentageThreshold *int32 `json:"failurePercentageThreshold,omitempty"`
	// MaxEjectionPercent caps the share of endpoints ejected at once; 10 by default.
	MaxEjectionPercent *int32 `json:"maxEjectionPercent,omitempty"`
	// AlwaysEjectOneEndpoint allows one ejection whatever MaxEjectionPercent says.
	AlwaysEjectOneEndpoint bool `json:"alwaysEjectOneEndpoint,omitempty"`
}
