package controlplane

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/problem"
)

// The Stages of a pass. The northbound transaction comes between StageTranslate and StageReport.
const (
	// StageResolve builds the network model, and whatever that depends on.
	StageResolve memo.Stage = iota
	// StageClaim asks for addresses.
	StageClaim
	StageAllocate
	// StageTranslate makes rows.
	StageTranslate
	// StageReport writes statuses, and anything else that must not run ahead of OVN.
	StageReport
)

// maxEventsPerReport keeps one bad object from flooding the API server.
const maxEventsPerReport = 10

// Loop is a memo.Graph that reads and writes the API server. Its Rules must not block.
type Loop struct {
	*memo.Graph
	// Kube refuses to change objects once the lease may have expired.
	Kube   *kube.Client
	Log    *slog.Logger
	Events record.EventRecorder

	writes    *writeQueue
	announced *memo.Table[announcement, struct{}]
}

type announcement struct {
	by      *memo.Reader
	object  types.UID
	problem problem.Problem
}

// NewLoop returns a Loop whose writes end with ctx. Its Events name node as their source.
func NewLoop(ctx context.Context, client *kube.Client, node string, log *slog.Logger) *Loop {
	events := client.EventRecorder(ctx, "weft", node)
	shared := Loop{Kube: client, Log: log, Events: events, writes: newWriteQueue(ctx, log, events)}
	return shared.Fork()
}

// Fork returns a Loop with a Graph of its own, for a feature that must go on while a pass waits for OVN.
func (l *Loop) Fork() *Loop {
	fork := *l
	fork.Graph = memo.NewGraph()
	fork.announced = memo.NewTable[announcement](memo.Identical[struct{}])
	return &fork
}

// Run settles a forked Loop after each change, until ctx ends.
func (l *Loop) Run(ctx context.Context) {
	for {
		l.Receive()
		l.Settle(StageResolve, StageReport)
		select {
		case <-ctx.Done():
			return
		case <-l.Woken():
		}
	}
}

// Announce records an Event on object for each problem that r's last run did not have.
func (l *Loop) Announce(r *memo.Reader, object kube.Object, problems problem.List) {
	for _, p := range l.Remember(r, object, problems) {
		l.Events.Event(object, corev1.EventTypeWarning, p.Reason, p.Detail())
	}
}

// Remember stands in for Announce where object's status shows the problems already, so that
// a new leader does not repeat its predecessor's Events. It returns the problems that are new to r.
func (l *Loop) Remember(r *memo.Reader, object kube.Object, problems problem.List) (fresh problem.List) {
	for _, p := range problems[:min(len(problems), maxEventsPerReport)] {
		key := announcement{r, object.GetUID(), p}
		if _, known := l.announced.Peek(key); !known {
			fresh = append(fresh, p)
		}
		l.announced.Put(r, key, struct{}{})
	}
	return fresh
}
