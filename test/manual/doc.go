// Package manual tests the documentation: its manifests, chart values and
// links. It also generates the page of metrics.
package manual
