// Package v1alpha1 holds Envoy Gateway's BackendTrafficPolicy, with every field
// of release 1.6 and a few later ones. The schema keeps unknown fields: had the
// API server pruned a newer selector, its limit would silently cover everyone.
//
// It holds types only, and touches nothing.
//
// +groupName=gateway.envoyproxy.io
// +kubebuilder:object:generate=true
package v1alpha1
