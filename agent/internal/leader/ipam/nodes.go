package ipam

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/agent/internal/leader/ipam/allocator"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// RemoveChassis deletes a node from the southbound database. It is nil where Weft does not know that database.
type RemoveChassis func(ctx context.Context, node string) error

func (m *Manager) reviewNode(r *memo.Reader, key holderKey) (*request, error) {
	chassisRemoved := m.chassisRemoved[key.name] || m.removeChassis == nil
	delete(m.chassisRemoved, key.name)
	if _, exists := m.term.Nodes.Peek(key.name); !exists {
		// The Record goes last, since only it tells the next leader that there may be a chassis.
		if chassisRemoved {
			m.release(key)
		} else {
			m.startChassisRemoval(r, key)
		}
		return nil, nil
	}
	join, ok := m.term.Networks.Subnets.Get(r, network.JoinSubnet)
	if !ok {
		return nil, fmt.Errorf("the Subnet %q was refused; see its conditions", network.JoinSubnet)
	}
	if m.held(key) == nil {
		// An IPPool may have all that is free.
		m.term.Networks.Topology(r)
	}
	req := allocator.Request{Holder: network.Record{Node: key.name}, Placements: []network.Placement{{Subnet: join}}}
	return &request{Request: req}, nil
}

// startChassisRemoval has a deleted node reviewed again once its chassis has gone. A chassis that was never a node is someone else's.
func (m *Manager) startChassisRemoval(r *memo.Reader, key holderKey) {
	remove := func(ctx context.Context) error {
		// That database knows no writer token, and a leader that was frozen may not have seen the node come back.
		nodes, err := m.term.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + key.name})
		if err != nil || len(nodes.Items) > 0 {
			return err
		}
		if err := m.removeChassis(ctx, key.name); err != nil {
			return err
		}
		m.term.Post(func() {
			m.chassisRemoved[key.name] = true
			m.reviews.Mark(key)
		})
		return nil
	}
	m.term.Write(r, controlplane.Write{Key: "chassis of Node/" + key.name, Do: remove})
}
