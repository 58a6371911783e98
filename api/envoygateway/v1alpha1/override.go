package v1alpha1

import gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

// ResponseOverride replaces matching responses with either a response or a redirect.
// +kubebuilder:pruning:PreserveUnknownFields
type ResponseOverride struct {
	Match ResponseMatch `json:"match"`
	// Source narrows the rule to the proxy's own responses or to backends'; All by default.
	// +kubebuilder:validation:Enum=All;Local;Backend
	Source   string          `json:"source,omitempty"`
	Response *CustomResponse `json:"response,omitempty"`
	Redirect *CustomRedirect `json:"redirect,omitempty"`
}

// ResponseMatch is true if any of its status codes matches.
// +kubebuilder:pruning:PreserveUnknownFields
type ResponseMatch struct {
	// +kubebuilder:validation:MaxItems=50
	StatusCodes []StatusMatch `json:"statusCodes,omitempty"`
}

// StatusMatch is one status code or a range.
// +kubebuilder:pruning:PreserveUnknownFields
type StatusMatch struct {
	// +kubebuilder:validation:Enum=Value;Range
	Type  string       `json:"type,omitempty"`
	Value *int32       `json:"value,omitempty"`
	Range *StatusRange `json:"range,omitempty"`
}

// StatusRange includes both its ends.
// +kubebuilder:pruning:PreserveUnknownFields
type StatusRange struct {
	Start int32 `json:"start"`
	End   int32 `json:"end"`
}

// CustomResponse is what the client gets instead.
// +kubebuilder:pruning:PreserveUnknownFields
type CustomResponse struct {
	// StatusCode is the original's by default.
	StatusCode  *int32 `json:"statusCode,omitempty"`
	ContentType string `json:"contentType,omitempty"`
	// Body is empty by default.
	Body *ResponseBody `json:"body,omitempty"`
	// Header adds and sets headers; it cannot remove any.
	Header *gatewayv1.HTTPHeaderFilter `json:"header,omitempty"`
}

// ResponseBody is a template with operators such as %RESPONSE_CODE%.
// +kubebuilder:pruning:PreserveUnknownFields
type ResponseBody struct {
	// +kubebuilder:validation:Enum=Inline;ValueRef
	Type   string  `json:"type,omitempty"`
	Inline *string `json:"inline,omitempty"`
	// ValueRef names a ConfigMap, whose key response.body, or else its first key, holds the template.
	ValueRef *gatewayv1.LocalObjectReference `json:"valueRef,omitempty"`
}

// CustomRedirect builds a Location header. Parts left out come from the request.
// +kubebuilder:pruning:PreserveUnknownFields
type CustomRedirect struct {
	// +kubebuilder:validation:Enum=http;https
	Scheme   string                    `json:"scheme,omitempty"`
	Hostname gatewayv1.PreciseHostname `json:"hostname,omitempty"`
	Port     *int32                    `json:"port,omitempty"`
	// Path must be of type ReplaceFullPath.
	Path *gatewayv1.HTTPPathModifier `json:"path,omitempty"`
	// StatusCode is 302 by default.
	// +kubebuilder:validation:Enum=301;302
	StatusCode *int32 `json:"statusCode,omitempty"`
}
