package node

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
)

const (
	reportTimeout = 10 * time.Second
	reportRetry   = time.Second
)

// keepReporting has a goroutine of its own, so that a slow API server holds up no replica.
func (r *Runner) keepReporting(ctx context.Context) {
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		}
		var err error
		for name, inst := range r.snapshot() {
			err = r.report(ctx, name, inst)
			if err != nil {
				time.AfterFunc(reportRetry, r.changed.Fire)
				break
			}
		}
		if err != nil && !failing && ctx.Err() == nil {
			r.config.Logger.Warn("cannot report on the egress replicas, which keep running; retrying", "error", err)
		}
		failing = err != nil
	}
}

func (inst *instance) fault() (fault plan.Fault) {
	switch {
	case errors.As(inst.err, &fault):
	case inst.err != nil:
		fault = plan.Fault{Reason: "ReconcileWorkloadFailed", Message: inst.err.Error()}
	case inst.replica != nil:
		fault = inst.replica.Status().Fault
	}
	return fault
}

// report stores an instance's state if the stored one differs.
func (r *Runner) report(ctx context.Context, name string, inst *instance) error {
	object, ok := r.plans.Get(r.config.Namespace, name)
	if !ok || planText(object) != inst.text {
		return nil // a newer plan has yet to be applied, and may not have this node in it
	}
	report := &plan.Report{Format: plan.Format, Node: r.config.Name, Fault: inst.fault()}
	if inst.replica != nil {
		status := inst.replica.Status()
		report.Generation, report.Held, report.Drained = status.Generation, status.Held, status.Drained
		if inst.document.Gateway.UsesBGP() && r.config.BGP.Err(inst.document.Owner().String()) != nil {
			// The cause changes with each attempt to connect, and is not worth a write each time.
			report.BGPFault = "no BGP session is established; 'weft bgp' on that node says why"
		}
	}
	key := store.ReportKey(r.config.Name)
	stored, err := plan.Decode[plan.Report](object.Data[key])
	if err != nil {
		stored = &plan.Report{}
		if port := inst.document.Port; port != nil {
			stored.Silent = port.Silent
		}
	}
	switch {
	case inst.port != nil:
		report.Silent = silentHops(inst.document.Port.Watched, inst.port.Sessions(), stored.Silent, time.Now())
	case inst.document.Port != nil:
		report.Silent = stored.Silent // a port that is not running learns nothing
	case inst.replica != nil && inst.document.Gateway.Outside.BFD:
		report.Silent = silentHops(inst.document.Gateway.Outside.Gateways, inst.replica.Sessions(), stored.Silent, time.Now())
	}
	// A replica adopted from an earlier agent still forwards while it starts. Reporting that would make the gateway unready.
	adopted := report.Fault.Reason == plan.ReasonStarting && len(report.Held) > 0
	report.Time = stored.Time
	if adopted || plan.Encode(report) == object.Data[key] {
		return nil
	}
	report.Time = time.Now().UTC()
	patch, err := json.Marshal(map[string]map[string]string{"data": {key: plan.Encode(report)}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, err = r.config.Kube.CoreV1().ConfigMaps(r.config.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// handshakeTime is how long a new session has to come up before its next hop counts as silent.
const handshakeTime = 5 * time.Second

// silentHops picks the watched next hops that are down. One that has switched its session off has not failed (RFC 5882, section 3.2).
func silentHops(watched []netip.Addr, sessions []bfd.Status, reported []netip.Addr, now time.Time) (silent []netip.Addr) {
	for _, s := range sessions {
		failed := s.Downs > 0 || now.Sub(s.Since) >= handshakeTime || slices.Contains(reported, s.Peer)
		if slices.Contains(watched, s.Peer) && s.State != bfd.Up && s.RemoteState != bfd.AdminDown && failed {
			silent = append(silent, s.Peer)
		}
	}
	return silent
}
