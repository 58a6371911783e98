package bpflb

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// NodeHealthPort is where clouds' load balancers expect kube-proxy's health check.
	NodeHealthPort = 10256
	// staleAfter is kube-proxy's by default: twice its sync period.
	staleAfter = time.Minute
	// autoscalerTaint marks a node that the cluster autoscaler is about to delete.
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
)

// NodeHealth answers /healthz and /livez as kube-proxy does. Both fail once the node's
// Services have gone without an update for a minute, and /healthz also while the node is being deleted.
type NodeHealth struct {
	node func() (*corev1.Node, bool)
	now  func() time.Time

	mu      sync.Mutex
	updated time.Time
}

type nodeHealthAnswer struct {
	LastUpdated  time.Time `json:"lastUpdated"`
	CurrentTime  time.Time `json:"currentTime"`
	NodeEligible *bool     `json:"nodeEligible,omitempty"`
	Healthy      bool      `json:"healthy"`
}

// NewNodeHealth returns a NodeHealth that starts out healthy.
func NewNodeHealth(node func() (*corev1.Node, bool), now func() time.Time) *NodeHealth {
	return &NodeHealth{node: node, now: now, updated: now()}
}

// Updated records that the node serves Services now. Call it at every repair.
func (h *NodeHealth) Updated() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.updated = h.now()
}

// Listener returns a function to call until it succeeds, which takes kube-proxy's port as soon as it is free.
// Later calls do nothing. It is not safe for concurrent use.
func (h *NodeHealth) Listener(serve ServeFunc) func(context.Context) error {
	serving := false
	return func(ctx context.Context) error {
		if serving {
			return nil
		}
		if err := serve(ctx, NodeHealthPort, h.Handler()); err != nil {
			return fmt.Errorf("%w; remove kube-proxy, or whatever else has the port", err)
		}
		serving = true
		return nil
	}
}

// Handler serves the two paths.
func (h *NodeHealth) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) { h.answer(w, nil) })
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { h.answer(w, new(h.eligible())) })
	return mux
}

func (h *NodeHealth) eligible() bool {
	node, found := h.node()
	return found && node.DeletionTimestamp == nil &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == autoscalerTaint })
}

func (h *NodeHealth) answer(w http.ResponseWriter, eligible *bool) {
	h.mu.Lock()
	answer := nodeHealthAnswer{LastUpdated: h.updated, CurrentTime: h.now(), NodeEligible: eligible}
	h.mu.Unlock()
	answer.Healthy = answer.CurrentTime.Sub(answer.LastUpdated) < staleAfter
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !answer.Healthy || eligible != nil && !*eligible {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(answer) // It fails only when the client has left.
}
