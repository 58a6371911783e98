// Package uninstall finds what Weft has left on a node or in the cluster, and removes it.
// It goes by exact names and marks, so that it touches nothing of anyone else's.
//
// On a node it touches the kernel, files, Open vSwitch and the firewall; in the cluster, the API server.
package uninstall

import (
	"context"
	"errors"
	"fmt"
)

// Leftover is one thing of Weft's.
type Leftover struct {
	Kind string `json:"kind"`
	Name string `json:"name"`

	remove func(context.Context) error
}

// finder lists leftovers in the order in which they can be removed.
type finder func(context.Context) ([]Leftover, error)

// sweep returns what it removed, or with dryRun what it would. A failure holds up nothing else.
func sweep(ctx context.Context, dryRun bool, finders ...finder) (removed []Leftover, err error) {
	for _, find := range finders {
		found, failure := find(ctx)
		err = errors.Join(err, failure)
		for _, l := range found {
			if !dryRun {
				if failure := l.remove(ctx); failure != nil {
					err = errors.Join(err, fmt.Errorf("remove the %s %s: %w", l.Kind, l.Name, failure))
					continue
				}
			}
			removed = append(removed, l)
		}
	}
	return removed, err
}
