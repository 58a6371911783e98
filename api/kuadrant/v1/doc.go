// Package v1 holds Kuadrant's RateLimitPolicy. One schema is the union of the
// v1 and v1beta2 dialects, so both versions are served with no conversion. The
// API server rewrites apiVersion, so only its shape tells a policy's dialect.
//
// It holds types only, and touches nothing.
//
// +groupName=kuadrant.io
// +kubebuilder:object:generate=true
package v1
