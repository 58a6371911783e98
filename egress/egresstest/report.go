// Package egresstest plays a node's part in the egress plans, for tests of the leader. It does no I/O.
package egresstest

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
)

// Report adds to a plan's ConfigMap that node runs the plan, holds the egress IPs whose home it is, and finds some next hops silent.
func Report(object *corev1.ConfigMap, node string, silent ...netip.Addr) error {
	d, err := store.Decode(object)
	if err != nil {
		return err
	}
	report := &plan.Report{Format: plan.Format, Node: node, Time: time.Now(), Silent: silent}
	if d.Gateway != nil {
		report.Generation = d.Gateway.Generation
		for _, egressIP := range d.Gateway.EgressIPsHomedOn(node) {
			report.Held = append(report.Held, egressIP.Index)
		}
	}
	object.Data[store.ReportKey(node)] = plan.Encode(report)
	return nil
}
