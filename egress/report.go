package egress

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/egress/internal/plan"
)

const (
	reportTimeout = 10 * time.Second
	reportRetry   = time.Second
)

// keepReporting has a goroutine of its own, so that a slow API server holds up no replica.
func (n *Node) keepReporting(ctx context.Context) {
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.changed:
		}
		var err error
		for name, m := range n.snapshot() {
			if err = n.report(ctx, name, m); err != nil {
				time.AfterFunc(reportRetry, n.changed.Fire)
				break
			}
		}
		if err != nil && !failing && ctx.Err() == nil {
			n.config.Logger.Warn("cannot report on the egress replicas, which keep running; retrying", "error", err)
		}
		failing = err != nil
	}
}

func (m *member) fault() (fault plan.Fault) {
	switch {
	case errors.As(m.err, &fault):
	case m.err != nil:
		fault = plan.Fault{Reason: "ReconcileWorkloadFailed", Message: m.err.Error()}
	case m.replica != nil:
		fault = m.replica.Status().Fault
	}
	return fault
}

// report stores a member's state if the stored one differs.
func (n *Node) report(ctx context.Context, name string, m *member) error {
	object, ok := n.store.Get(n.config.Namespace, name)
	if !ok || object.Data[keyGateway]+object.Data[keyPort] != m.text {
		return nil // the next plan comes first, and may not have this node in it
	}
	report := &plan.Report{Format: plan.Format, Node: n.config.Name, Fault: m.fault()}
	if m.replica != nil {
		status := m.replica.Status()
		report.Generation, report.Held = status.Generation, status.Held
		if m.document.gateway.BGPConf != "" && n.config.BGP.Err(m.document.owner().String()) != nil {
			// The cause changes with each attempt to connect, and is not worth a write each time.
			report.BGPFault = "no BGP session is established; 'weft bgp' on that node says why"
		}
	}
	key := reportKey(n.config.Name)
	stored, err := plan.Decode[plan.Report](object.Data[key])
	if err != nil {
		stored = &plan.Report{}
		if port := m.document.port; port != nil {
			stored.Silent = port.Silent
		}
	}
	switch {
	case m.port != nil:
		report.Silent = silentHops(m.document.port.Watched, m.port.Sessions(), stored.Silent, time.Now())
	case m.document.port != nil:
		report.Silent = stored.Silent // a port that is not running learns nothing
	case m.replica != nil && m.document.gateway.Outside.BFD:
		report.Silent = silentHops(m.document.gateway.Outside.Gateways, m.replica.Sessions(), stored.Silent, time.Now())
	}
	// A replica that has been adopted is starting only in name, and the gateway stays ready.
	adopted := report.Fault.Reason == plan.ReasonStarting && len(report.Held) > 0
	if report.Time = stored.Time; adopted || plan.Encode(report) == object.Data[key] {
		return nil
	}
	report.Time = time.Now().UTC()
	patch, err := json.Marshal(map[string]map[string]string{"data": {key: plan.Encode(report)}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, err = n.config.Kube.CoreV1().ConfigMaps(n.config.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
