package v1alpha1

import gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

// LoadBalancer says how an endpoint is chosen.
// +kubebuilder:pruning:PreserveUnknownFields
type LoadBalancer struct {
	// Type is LeastRequest, RoundRobin, Random, ConsistentHash or BackendUtilization.
	Type               string              `json:"type"`
	BackendUtilization *BackendUtilization `json:"backendUtilization,omitempty"`
	ConsistentHash     *ConsistentHash     `json:"consistentHash,omitempty"`
	EndpointOverride   *EndpointOverride   `json:"endpointOverride,omitempty"`
	SlowStart          *SlowStart          `json:"slowStart,omitempty"`
	ZoneAware          *ZoneAware          `json:"zoneAware,omitempty"`
}

// BackendUtilization weighs endpoints by the ORCA load reports in their responses.
// +kubebuilder:pruning:PreserveUnknownFields
type BackendUtilization struct {
	// BlackoutPeriod is how long an endpoint reports before it is believed; 10s by default.
	BlackoutPeriod gatewayv1.Duration `json:"blackoutPeriod,omitempty"`
	// WeightExpirationPeriod is how long a report holds; 3m by default.
	WeightExpirationPeriod gatewayv1.Duration `json:"weightExpirationPeriod,omitempty"`
	// WeightUpdatePeriod is how often shares are worked out; 1s by default, and never under 100ms.
	WeightUpdatePeriod gatewayv1.Duration `json:"weightUpdatePeriod,omitempty"`
	// ErrorUtilizationPenaltyPercent is how much of the error rate counts as utilization; 0 by default.
	// +kubebuilder:validation:Minimum=0
	ErrorUtilizationPenaltyPercent *int64 `json:"errorUtilizationPenaltyPercent,omitempty"`
	// MetricNamesForComputingUtilization name metrics, such as named_metrics.queue, whose
	// highest stands in for an absent application_utilization.
	MetricNamesForComputingUtilization []string `json:"metricNamesForComputingUtilization,omitempty"`
	// KeepResponseHeaders passes the reports on to clients.
	KeepResponseHeaders *bool `json:"keepResponseHeaders,omitempty"`
}

// ConsistentHash sends requests with equal keys to one endpoint, by Maglev.
// +kubebuilder:pruning:PreserveUnknownFields
type ConsistentHash struct {
	// Type is SourceIP, Header, Headers, Cookie or QueryParams.
	Type string `json:"type"`
	// Header is the older, single form of Headers.
	Header      *HashHeader      `json:"header,omitempty"`
	Headers     []HashHeader     `json:"headers,omitempty"`
	Cookie      *HashCookie      `json:"cookie,omitempty"`
	QueryParams []HashQueryParam `json:"queryParams,omitempty"`
	// TableSize is a prime; 65537 by default.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=5000011
	TableSize *int64 `json:"tableSize,omitempty"`
}

// HashHeader names a header that goes into the key.
// +kubebuilder:pruning:PreserveUnknownFields
type HashHeader struct {
	Name string `json:"name"`
}

// HashQueryParam names a query parameter that goes into the key.
// +kubebuilder:pruning:PreserveUnknownFields
type HashQueryParam struct {
	Name string `json:"name"`
}

// HashCookie names the cookie that is the key.
// +kubebuilder:pruning:PreserveUnknownFields
type HashCookie struct {
	Name string `json:"name"`
	// TTL, when set, makes the proxy issue the cookie to clients that lack it.
	TTL gatewayv1.Duration `json:"ttl,omitempty"`
	// Attributes are added to an issued cookie.
	Attributes map[string]string `json:"attributes,omitempty"`
}

// EndpointOverride lets a request name one of its backend's endpoints.
// +kubebuilder:pruning:PreserveUnknownFields
type EndpointOverride struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=10
	ExtractFrom []EndpointSource `json:"extractFrom"`
}

// EndpointSource is a header holding IP:port pairs separated by commas.
// +kubebuilder:pruning:PreserveUnknownFields
type EndpointSource struct {
	Header string `json:"header,omitempty"`
}

// SlowStart raises a new endpoint's share of traffic linearly.
// +kubebuilder:pruning:PreserveUnknownFields
type SlowStart struct {
	Window gatewayv1.Duration `json:"window"`
}

// ZoneAware takes endpoints' zones into account.
// +kubebuilder:pruning:PreserveUnknownFields
type ZoneAware struct {
	PreferLocal *PreferLocalZone `json:"preferLocal,omitempty"`
}

// PreferLocalZone favours endpoints in the node's own zone.
// +kubebuilder:pruning:PreserveUnknownFields
type PreferLocalZone struct {
	// MinEndpointsThreshold is how many endpoints the backend needs in all; 6 by default.
	MinEndpointsThreshold *int64 `json:"minEndpointsThreshold,omitempty"`
	// PercentageEnabled is the share of requests treated so; 100 by default.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	PercentageEnabled *int32          `json:"percentageEnabled,omitempty"`
	Force             *ForceLocalZone `json:"force,omitempty"`
}

// ForceLocalZone keeps all traffic in the zone, however uneven that makes the load.
// +kubebuilder:pruning:PreserveUnknownFields
type ForceLocalZone struct {
	// MinEndpointsInZoneThreshold is how many endpoints the zone needs; 1 by default.
	MinEndpointsInZoneThreshold *int32 `json:"minEndpointsInZoneThreshold,omitempty"`
}
