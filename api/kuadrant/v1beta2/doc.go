// Package v1beta2 serves RateLimitPolicy under its older version, with the schema of v1.
//
// It holds types only, and touches nothing.
//
// +groupName=kuadrant.io
// +kubebuilder:object:generate=true
package v1beta2
