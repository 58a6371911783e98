package v1alpha1

// RateLimit refuses requests beyond a rate with 429.
// +kubebuilder:pruning:PreserveUnknownFields
type RateLimit struct {
	// Type, if set, makes only that half count.
	// +kubebuilder:validation:Enum=Global;Local
	Type string `json:"type,omitempty"`
	// Global rules count across all nodes, in fixed windows.
	Global *RateLimitRules `json:"global,omitempty"`
	// Local rules count on each node, in token buckets.
	Local *RateLimitRules `json:"local,omitempty"`
}

// RateLimitRules holds rules, of which every one that matches applies.
// +kubebuilder:pruning:PreserveUnknownFields
type RateLimitRules struct {
	// +kubebuilder:validation:MaxItems=256
	Rules []RateLimitRule `json:"rules,omitempty"`
}

// RateLimitRule limits the requests that satisfy all its selectors.
// +kubebuilder:pruning:PreserveUnknownFields
type RateLimitRule struct {
	// +kubebuilder:validation:MaxItems=8
	ClientSelectors []ClientSelector `json:"clientSelectors,omitempty"`
	Limit           Rate             `json:"limit"`
	Cost            *Cost            `json:"cost,omitempty"`
	// Shared keeps one counter for all the policy's routes in place of one for each.
	Shared bool `json:"shared,omitempty"`
	// ShadowMode counts without refusing.
	ShadowMode bool `json:"shadowMode,omitempty"`
}

// Rate is a number of requests per unit of time.
// +kubebuilder:pruning:PreserveUnknownFields
type Rate struct {
	// +kubebuilder:validation:Minimum=0
	Requests *int64 `json:"requests"`
	// +kubebuilder:validation:Enum=Second;Minute;Hour;Day;Week;Month;Year
	Unit string `json:"unit"`
}

// ClientSelector holds conditions that must all be true.
// +kubebuilder:pruning:PreserveUnknownFields
type ClientSelector struct {
	// +kubebuilder:validation:MaxItems=64
	Headers []ValueMatch `json:"headers,omitempty"`
	// +kubebuilder:validation:MaxItems=64
	QueryParams []ValueMatch `json:"queryParams,omitempty"`
	// Methods is true if any one entry is.
	Methods    []MethodMatch `json:"methods,omitempty"`
	Path       *PathMatch    `json:"path,omitempty"`
	SourceCIDR *SourceMatch  `json:"sourceCIDR,omitempty"`
}

// ValueMatch tests a header or a query parameter.
// +kubebuilder:pruning:PreserveUnknownFields
type ValueMatch struct {
	// Type is Exact by default. Distinct gives each value a counter of its own.
	// +kubebuilder:validation:Enum=Exact;RegularExpression;Distinct
	Type string `json:"type,omitempty"`
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Name string `json:"name"`
	// +kubebuilder:validation:MaxLength=1024
	Value  *string `json:"value,omitempty"`
	Invert bool    `json:"invert,omitempty"`
}

// MethodMatch tests the method.
// +kubebuilder:pruning:PreserveUnknownFields
type MethodMatch struct {
	// +kubebuilder:validation:Enum=GET;HEAD;POST;PUT;DELETE;CONNECT;OPTIONS;TRACE;PATCH
	Value  string `json:"value"`
	Invert bool   `json:"invert,omitempty"`
}

// PathMatch tests the path.
// +kubebuilder:pruning:PreserveUnknownFields
type PathMatch struct {
	// Type is PathPrefix by default.
	// +kubebuilder:validation:Enum=Exact;PathPrefix;RegularExpression
	Type string `json:"type,omitempty"`
	// Value is / by default.
	// +kubebuilder:validation:MaxLength=1024
	Value  string `json:"value,omitempty"`
	Invert bool   `json:"invert,omitempty"`
}

// SourceMatch tests the client's address against a CIDR.
// +kubebuilder:pruning:PreserveUnknownFields
type SourceMatch struct {
	// Type is Exact by default, one counter for the range. Distinct gives each address its own.
	// +kubebuilder:validation:Enum=Exact;Distinct
	Type   string `json:"type,omitempty"`
	Value  string `json:"value"`
	Invert bool   `json:"invert,omitempty"`
}

// Cost says how much an exchange adds to the counter.
// +kubebuilder:pruning:PreserveUnknownFields
type Cost struct {
	// Request is charged up front; 1 by default. With 0 the counter is only checked.
	Request *CostSource `json:"request,omitempty"`
	// Response is charged when the response ends. Global rules only.
	Response *CostSource `json:"response,omitempty"`
}

// CostSource is a fixed number or a piece of metadata.
// +kubebuilder:pruning:PreserveUnknownFields
type CostSource struct {
	// +kubebuilder:validation:Enum=Number;Metadata
	From     string       `json:"from"`
	Number   *int64       `json:"number,omitempty"`
	Metadata *MetadataKey `json:"metadata,omitempty"`
}

// MetadataKey names a value that the proxy's configuration maps to a header.
// +kubebuilder:pruning:PreserveUnknownFields
type MetadataKey struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
}
