package v1

import corev1 "k8s.io/api/core/v1"

// EgressObservability configures a gateway's metrics and flow logs.
type EgressObservability struct {
	Resources        corev1.ResourceRequirements `json:"resources,omitzero"`
	InterfaceMetrics Toggle                      `json:"interfaceMetrics,omitzero"`
	Conntrack        ConntrackObservability      `json:"conntrack,omitzero"`
	ServiceMonitor   ServiceMonitorMetadata      `json:"serviceMonitor,omitzero"`
}

// Toggle switches a feature on.
type Toggle struct {
	Enabled bool `json:"enabled,omitempty"`
}

// ServiceMonitorMetadata is added to a gateway's ServiceMonitor.
type ServiceMonitorMetadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// ConntrackObservability configures reports on tracked connections.
type ConntrackObservability struct {
	Metrics Toggle  `json:"metrics,omitzero"`
	Log     FlowLog `json:"log,omitzero"`
}

// FlowLog configures a log of connections.
type FlowLog struct {
	Enabled bool `json:"enabled,omitempty"`
	// Events are start and end.
	Events    []string         `json:"events,omitempty"`
	RateLimit FlowLogRateLimit `json:"rateLimit,omitzero"`
	Filters   FlowFilters      `json:"filters,omitzero"`
}

// FlowLogRateLimit bounds the size of a FlowLog.
type FlowLogRateLimit struct {
	RecordsPerSecond int32 `json:"recordsPerSecond,omitempty"`
	Burst            int32 `json:"burst,omitempty"`
}

// FlowFilters choose the connections to log.
type FlowFilters struct {
	Include []FlowFilter `json:"include,omitempty"`
	Exclude []FlowFilter `json:"exclude,omitempty"`
}

// FlowFilter matches connections.
type FlowFilter struct {
	AddressFamilies []string `json:"addressFamilies,omitempty"`
	Protocols       []string `json:"protocols,omitempty"`
	NATTypes        []string `json:"natTypes,omitempty"`
	// Original is compared with the connection before NAT.
	Original FlowTuple `json:"original,omitzero"`
	// Translated is compared with the connection after NAT.
	Translated FlowTuple `json:"translated,omitzero"`
}

// FlowTuple matches addresses and ports.
type FlowTuple struct {
	SourceCIDRs      []string    `json:"sourceCIDRs,omitempty"`
	DestinationCIDRs []string    `json:"destinationCIDRs,omitempty"`
	SourcePorts      []PortRange `json:"sourcePorts,omitempty"`
	DestinationPorts []PortRange `json:"destinationPorts,omitempty"`
}

// PortRange includes both of its ends.
type PortRange struct {
	Start int32 `json:"start"`
	End   int32 `json:"end"`
}
