// Package setup does the part of an installation that a template cannot: it makes keys and
// passwords in the cluster, and accounts for the pods that an upgrade leaves running.
// The chart runs it in a Job. Every step can be repeated, and none deletes anything.
// It touches only the API server.
package setup

import (
	"context"

	"k8s.io/client-go/kubernetes"
)

// Config says which steps to take.
type Config struct {
	Namespace string
	// OVNGeneration is the chart's ovn.tls.generation, or 0 to leave OVN's Secrets alone.
	OVNGeneration int
	// CounterStore asks for the password of the chart's own counter store.
	CounterStore bool
	// OnDelete names the DaemonSets whose pods the operator replaces.
	OnDelete []string
}

// Change is one object that Run has written.
type Change struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Action string `json:"action"`
}

type run struct {
	client    kubernetes.Interface
	namespace string
	changes   []Change
}

// Run returns what it has changed, also when it fails.
func Run(ctx context.Context, client kubernetes.Interface, config Config) ([]Change, error) {
	r := &run{client: client, namespace: config.Namespace, changes: []Change{}}
	err := r.steps(ctx, config)
	return r.changes, err
}

func (r *run) steps(ctx context.Context, config Config) error {
	// The agents' pods wait for OVN's Secrets and not for this one, so it comes first.
	if config.CounterStore {
		if err := r.ensureCounterPassword(ctx); err != nil {
			return err
		}
	}
	if config.OVNGeneration > 0 {
		if err := r.ensureOVNSecrets(ctx, config.OVNGeneration); err != nil {
			return err
		}
	}
	for _, name := range config.OnDelete {
		if err := r.markOutdatedPods(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
