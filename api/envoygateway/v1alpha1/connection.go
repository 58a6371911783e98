package v1alpha1

import (
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// CircuitBreaker caps what one route rule may ask of its backends from one node.
// Each cap is 1024 by default, and zero allows nothing.
// +kubebuilder:pruning:PreserveUnknownFields
type CircuitBreaker struct {
	// +kubebuilder:validation:Minimum=0
	MaxConnections *int64 `json:"maxConnections,omitempty"`
	// MaxPendingRequests caps the requests that wait for a connection.
	// +kubebuilder:validation:Minimum=0
	MaxPendingRequests *int64 `json:"maxPendingRequests,omitempty"`
	// +kubebuilder:validation:Minimum=0
	MaxParallelRequests *int64 `json:"maxParallelRequests,omitempty"`
	// +kubebuilder:validation:Minimum=0
	MaxParallelRetries *int64 `json:"maxParallelRetries,omitempty"`
	// MaxRequestsPerConnection retires a connection after so many requests; unlimited by default.
	// +kubebuilder:validation:Minimum=0
	MaxRequestsPerConnection *int64           `json:"maxRequestsPerConnection,omitempty"`
	PerEndpoint              *EndpointBreaker `json:"perEndpoint,omitempty"`
}

// EndpointBreaker caps the use of each single endpoint.
// +kubebuilder:pruning:PreserveUnknownFields
type EndpointBreaker struct {
	// +kubebuilder:validation:Minimum=0
	MaxConnections *int64 `json:"maxConnections,omitempty"`
}

// Connection tunes connections to backends.
// +kubebuilder:pruning:PreserveUnknownFields
type Connection struct {
	// BufferLimit is how much of a body the proxy holds in memory.
	BufferLimit *intstr.IntOrString `json:"bufferLimit,omitempty"`
	// SocketBufferLimit sizes the kernel's send and receive buffers.
	SocketBufferLimit *intstr.IntOrString `json:"socketBufferLimit,omitempty"`
	Preconnect        *Preconnect         `json:"preconnect,omitempty"`
}

// Preconnect opens connections ahead of need, as a percentage of those in use.
// +kubebuilder:pruning:PreserveUnknownFields
type Preconnect struct {
	// +kubebuilder:validation:Minimum=100
	// +kubebuilder:validation:Maximum=300
	PerEndpointPercent *int32 `json:"perEndpointPercent,omitempty"`
	// PredictivePercent counts across endpoints, and needs the RoundRobin or Random balancer.
	// +kubebuilder:validation:Minimum=100
	PredictivePercent *int32 `json:"predictivePercent,omitempty"`
}

// DNS says how backends given by name are resolved.
// +kubebuilder:pruning:PreserveUnknownFields
type DNS struct {
	// DNSRefreshRate is the time between look-ups where no TTL decides; 30s by default.
	DNSRefreshRate gatewayv1.Duration `json:"dnsRefreshRate,omitempty"`
	// RespectDNSTTL looks a name up again when its records expire; true by default.
	RespectDNSTTL *bool `json:"respectDnsTtl,omitempty"`
	// +kubebuilder:validation:Enum=IPv4;IPv6;IPv4Preferred;IPv6Preferred;IPv4AndIPv6
	LookupFamily string `json:"lookupFamily,omitempty"`
}

// HTTP2 tunes connections to backends that speak HTTP/2.
// +kubebuilder:pruning:PreserveUnknownFields
type HTTP2 struct {
	InitialStreamWindowSize     *intstr.IntOrString `json:"initialStreamWindowSize,omitempty"`
	InitialConnectionWindowSize *intstr.IntOrString `json:"initialConnectionWindowSize,omitempty"`
	// +kubebuilder:validation:Minimum=1
	MaxConcurrentStreams *int32 `json:"maxConcurrentStreams,omitempty"`
	// OnInvalidMessage is TerminateConnection or TerminateStream.
	OnInvalidMessage string `json:"onInvalidMessage,omitempty"`
}

// Upgrade allows one protocol upgrade.
// +kubebuilder:pruning:PreserveUnknownFields
type Upgrade struct {
	// Type is an Upgrade token such as websocket, or CONNECT.
	Type    string   `json:"type"`
	Connect *Connect `json:"connect,omitempty"`
}

// Connect says what becomes of CONNECT requests.
// +kubebuilder:pruning:PreserveUnknownFields
type Connect struct {
	// Terminate answers the CONNECT here and hands the backend the bare payload.
	Terminate bool `json:"terminate,omitempty"`
}

// ProxyProtocol starts each backend connection with the client's address.
// +kubebuilder:pruning:PreserveUnknownFields
type ProxyProtocol struct {
	// +kubebuilder:validation:Enum=V1;V2
	Version string `json:"version"`
}

// TCPKeepalive probes idle backend connections.
// +kubebuilder:pruning:PreserveUnknownFields
type TCPKeepalive struct {
	// IdleTime is the silence before the first probe; 7200s by default.
	IdleTime gatewayv1.Duration `json:"idleTime,omitempty"`
	// Interval separates probes; 75s by default.
	Interval gatewayv1.Duration `json:"interval,omitempty"`
	// Probes is how many may go unanswered; 9 by default.
	Probes *int32 `json:"probes,omitempty"`
}

// Timeout bounds waits on backends.
// +kubebuilder:pruning:PreserveUnknownFields
type Timeout struct {
	TCP  *TCPTimeout  `json:"tcp,omitempty"`
	HTTP *HTTPTimeout `json:"http,omitempty"`
}

// TCPTimeout bounds connecting.
// +kubebuilder:pruning:PreserveUnknownFields
type TCPTimeout struct {
	// ConnectTimeout covers the TCP and TLS handshakes; 10s by default.
	ConnectTimeout gatewayv1.Duration `json:"connectTimeout,omitempty"`
}

// HTTPTimeout bounds requests and the life of connections. 0s switches a bound off.
// +kubebuilder:pruning:PreserveUnknownFields
type HTTPTimeout struct {
	// ConnectionIdleTimeout closes an unused connection; 1h by default.
	ConnectionIdleTimeout gatewayv1.Duration `json:"connectionIdleTimeout,omitempty"`
	// MaxConnectionDuration retires a connection, letting its requests finish.
	MaxConnectionDuration gatewayv1.Duration `json:"maxConnectionDuration,omitempty"`
	// MaxStreamDuration bounds an exchange from the start of its request.
	MaxStreamDuration gatewayv1.Duration `json:"maxStreamDuration,omitempty"`
	// RequestTimeout bounds the wait for the whole response, retries included; 15s by default.
	RequestTimeout gatewayv1.Duration `json:"requestTimeout,omitempty"`
}

// Retry sends a failed request again.
// +kubebuilder:pruning:PreserveUnknownFields
type Retry struct {
	// NumRetries is 2 by default.
	// +kubebuilder:validation:Minimum=0
	NumRetries *int32 `json:"numRetries,omitempty"`
	// NumAttemptsPerPriority concerns fallback backends, which Weft does not have.
	NumAttemptsPerPriority *int32    `json:"numAttemptsPerPriority,omitempty"`
	RetryOn                *RetryOn  `json:"retryOn,omitempty"`
	PerRetry               *PerRetry `json:"perRetry,omitempty"`
}

// RetryOn says which failures are retried.
// +kubebuilder:pruning:PreserveUnknownFields
type RetryOn struct {
	// Triggers names kinds of failure, such as 5xx, reset or connect-failure.
	Triggers []string `json:"triggers,omitempty"`
	// HTTPStatusCodes is read by the trigger retriable-status-codes.
	HTTPStatusCodes []int32 `json:"httpStatusCodes,omitempty"`
}

// PerRetry paces the tries.
// +kubebuilder:pruning:PreserveUnknownFields
type PerRetry struct {
	// Timeout bounds each try until its response starts.
	Timeout gatewayv1.Duration `json:"timeout,omitempty"`
	BackOff *BackOff           `json:"backOff,omitempty"`
}

// BackOff is an exponential, fully jittered wait between tries.
// +kubebuilder:pruning:PreserveUnknownFields
type BackOff struct {
	// BaseInterval is 25ms by default.
	BaseInterval gatewayv1.Duration `json:"baseInterval,omitempty"`
	// MaxInterval is ten times the base by default.
	MaxInterval gatewayv1.Duration `json:"maxInterval,omitempty"`
}
