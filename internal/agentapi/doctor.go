package agentapi

import (
	"context"
	"net/http"
	"net/netip"
	"time"
)

// DoctorPath takes a DoctorRequest, and answers with a Diagnosis.
const DoctorPath = "/v1/doctor"

// DefaultDoctorTimeout is how long a check waits for an answer.
const DefaultDoctorTimeout = 10 * time.Second

// DoctorRequest asks for an examination of the node.
type DoctorRequest struct {
	Timeout time.Duration `json:"timeout"`
	// Reach, if set, is a host that the default VPC's pods should reach.
	Reach netip.Addr `json:"reach,omitzero"`
}

// Diagnosis is what an examination of one node found.
type Diagnosis struct {
	Node string `json:"node"`
	// Healthy is true unless a finding is a failure.
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// The results of a Finding.
const (
	ResultOK      = "ok"
	ResultSkipped = "skipped"
	ResultWarning = "warning"
	ResultFailed  = "failed"
)

// Finding is one result of one check. A check has several if it finds several faults.
type Finding struct {
	Check string `json:"check"`
	// Result is one of the Result constants.
	Result string `json:"result"`
	// Subject is what is at fault, such as a node, a device or a port.
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
	// Remedy is set for every warning and failure.
	Remedy string `json:"remedy,omitempty"`
}

// Doctor examines the node. No single wait lasts longer than the timeout.
func (c *Client) Doctor(ctx context.Context, request DoctorRequest) (Diagnosis, error) {
	const waitsInARow = 8
	ctx, cancel := context.WithTimeout(ctx, max(waitsInARow*request.Timeout, requestTimeout))
	defer cancel()
	return Call[Diagnosis](ctx, c, http.MethodPost, DoctorPath, request)
}
