package agentapi

import (
	"context"
	"time"

	"github.com/weftnet/weft/internal/network/bitrate"
)

// FlowsRequest asks the agent to watch its pods' traffic.
type FlowsRequest struct {
	// Vpc, Pod and Verdict each narrow the reports unless empty. Pod is NAMESPACE/POD.
	Vpc     string `json:"vpc,omitempty"`
	Pod     string `json:"pod,omitempty"`
	Verdict string `json:"verdict,omitempty"`
	// Interval is the time to each report. Without Follow there is just one.
	Interval time.Duration `json:"interval"`
	Follow   bool          `json:"follow,omitempty"`
}

// The verdicts of a Flow.
const (
	// FlowForwarded means that the connection was answered, or that its packets reached a pod on this node.
	FlowForwarded = "forwarded"
	FlowDropped   = "dropped"
	// FlowRefused means that the first packet was answered with a reset, or that a rule rejects it.
	FlowRefused = "refused"
	// FlowUnanswered means that nothing came back, and that no drop in the cluster is known.
	FlowUnanswered = "unanswered"
)

// FlowReport lists the connections that had packets since the last report.
type FlowReport struct {
	Time  time.Time `json:"time"`
	Flows []Flow    `json:"flows"`
	// Missed counts the packets since the last report that came too fast, or in too many connections, to be counted.
	Missed uint64 `json:"missed"`
	// Untraced counts the doubtful connections that there was no time to trace, and so may be dropped ones.
	Untraced int `json:"untraced"`
}

// Flow is one connection, as a pod on the node sees it.
type Flow struct {
	// Vpc is that pod's. It is empty for what eBPF dropped on the node's own interfaces.
	Vpc      string   `json:"vpc"`
	Protocol string   `json:"protocol"`
	Client   TraceEnd `json:"client"`
	Server   TraceEnd `json:"server"`
	// Sent and Received are the client's, since the watch began. Bytes include the Ethernet header.
	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
	// Verdict is one of the Flow constants. Reason and Cause are a Trace's.
	Verdict string `json:"verdict"`
	Reason  string `json:"reason,omitempty"`
	Cause   Origin `json:"cause,omitzero"`
	// Drop names the reason for which eBPF dropped or refused a packet of the connection, as the metric of drops does.
	Drop string `json:"drop,omitempty"`
	// Path is PathFast or PathSlow for a connection that is forwarded.
	Path string `json:"path,omitempty"`
	// Bandwidth has that pod's caps, in bits a second.
	Bandwidth bitrate.Caps `json:"bandwidth,omitzero"`
}

// Flows calls each with every report.
func (c *Client) Flows(ctx context.Context, request FlowsRequest, each func(FlowReport) error) error {
	return stream(ctx, c, "/v1/flows", request, each)
}

// MaxSnapLength is the most bytes of a frame that can be captured.
const MaxSnapLength = 262144

// CaptureRequest asks for the frames of one of the node's pods.
type CaptureRequest struct {
	// Pod is NAMESPACE/POD.
	Pod        string `json:"pod"`
	SnapLength int    `json:"snapLength"`
}

// CapturedFrame is one Ethernet frame. The first of a capture is empty, and says that it has begun.
type CapturedFrame struct {
	Time time.Time `json:"time"`
	Data []byte    `json:"data"`
	// Length is the frame's before it was cut to Data.
	Length int `json:"length"`
	// Missed counts the frames lost since the capture began, because they came faster than they were read.
	Missed uint64 `json:"missed,omitempty"`
}

// Capture calls each with every frame that a pod sends or receives.
func (c *Client) Capture(ctx context.Context, request CaptureRequest, each func(CapturedFrame) error) error {
	return stream(ctx, c, "/v1/capture", request, each)
}
