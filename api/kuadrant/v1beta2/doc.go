// Package v1beta2 serves RateLimitPolicy under its older version, with the schema of v1.
//
// +groupName=kuadrant.io
// +kubebuilder:object:generate=true
package v1beta2
