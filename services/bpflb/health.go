package bpflb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// ServeFunc starts answering HTTP on a port of every address, until ctx ends.
type ServeFunc func(ctx context.Context, port uint16, handler http.Handler) error

// healthChecks tells other balancers, on each Service's healthCheckNodePort, whether this node has an endpoint.
type healthChecks struct {
	serve ServeFunc
	// stops has the open ports. Only sync uses it.
	stops map[uint16]context.CancelFunc

	mu      sync.Mutex
	answers map[uint16]healthAnswer
}

// healthAnswer has the form of kube-proxy's.
type healthAnswer struct {
	Service struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"service"`
	LocalEndpoints int `json:"localEndpoints"`
}

func newHealthChecks(serve ServeFunc) *healthChecks {
	return &healthChecks{serve: serve, stops: map[uint16]context.CancelFunc{}, answers: map[uint16]healthAnswer{}}
}

// set moves a Service's answer from one port to another. Either may be 0, for none.
func (h *healthChecks) set(name types.NamespacedName, before, port uint16, localEndpoints int) {
	answer := healthAnswer{LocalEndpoints: localEndpoints}
	answer.Service.Namespace, answer.Service.Name = name.Namespace, name.Name
	h.mu.Lock()
	defer h.mu.Unlock()
	// Another Service may have been given the port already.
	if h.answers[before].Service == answer.Service {
		delete(h.answers, before)
	}
	if port != 0 {
		h.answers[port] = answer
	}
}

// sync opens the ports that have an answer, and closes the rest.
func (h *healthChecks) sync(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for port, stop := range h.stops {
		if _, wanted := h.answers[port]; !wanted {
			stop()
			delete(h.stops, port)
		}
	}
	var failures []error
	for port, answer := range h.answers {
		if h.stops[port] != nil {
			continue
		}
		open, stop := context.WithCancel(ctx)
		if err := h.serve(open, port, h.handler(port)); err != nil {
			stop()
			failures = append(failures, fmt.Errorf("serve the healthCheckNodePort of Service %s/%s: %w; free the port",
				answer.Service.Namespace, answer.Service.Name, err))
			continue
		}
		h.stops[port] = stop
	}
	return errors.Join(failures...)
}

func (h *healthChecks) handler(port uint16) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		h.mu.Lock()
		answer := h.answers[port]
		h.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(answer.LocalEndpoints))
		if answer.LocalEndpoints == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(answer) // It fails only when the client has left.
	}
}
