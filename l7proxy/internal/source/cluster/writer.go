package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const (
	className    = "weft"
	leaseName    = "weft-gateway"
	fieldManager = "weft-gateway"
	// passInterval lets changes gather, and leaves the CPU to the table and to requests.
	passInterval   = 50 * time.Millisecond
	parallelWrites = 8
	// writesPerPass keeps a flood of routes from delaying a Gateway's status for long.
	writesPerPass = 256
)

// served is what this node's engine made of a Result.
type served struct {
	result     *gatewayapi.Result
	bindErrors map[string]error
}

// writer makes the statuses and the Gateways' Services agree with what is served.
type writer struct {
	config Config
	api    rest.Interface
	mirror *mirror
	served atomic.Pointer[served]
	// leading keeps a term from starting before the last has ended.
	leading sync.Mutex
}

func newWriter(config Config, api rest.Interface, m *mirror) *writer {
	return &writer{config: config, api: api, mirror: m}
}

// Campaign competes to be the cluster's one writer until ctx ends. Report must have been called.
func (s *Source) Campaign(ctx context.Context) error {
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: s.config.Namespace, Name: leaseName},
			Client:    s.config.Kube.CoordinationV1(),
			// Two pods share a node during a roll.
			LockConfig: resourcelock.ResourceLockConfig{Identity: s.config.NodeName + "_" + rand.Text()[:8]},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		ReleaseOnCancel: true,
		Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: s.writer.lead, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return fmt.Errorf("set up the election of the status writer: %w", err)
	}
	for ctx.Err() == nil {
		elector.Run(ctx)
	}
	return nil
}

// term is one spell of being the writer.
type term struct {
	*writer
	events record.EventRecorder
	// settled remembers the entries whose status needs no write, and by which translation.
	settled map[*entry]*gatewayapi.Version
	// written holds the status last sent for an entry, until the watch brings its successor.
	// There is none if the write changed nothing, as when an older CRD drops a field.
	written map[*entry]string
	// applied holds each Service as this term last sent it.
	applied map[problem.Ref]string
}

// notOurs stands for the translation of an object that has none.
var notOurs = new(gatewayapi.Version)

func (w *writer) lead(ctx context.Context) {
	w.leading.Lock()
	defer w.leading.Unlock()
	t := &term{writer: w, events: newRecorder(ctx, w.config)}
	for backoff := newBackoff(); pause(ctx, passInterval); {
		var retry <-chan time.Time
		now := w.served.Load()
		if err := errors.Join(t.ensureClass(ctx), t.syncServices(ctx, now.result), t.syncStatuses(ctx, now)); err == nil {
			backoff = newBackoff()
		} else if ctx.Err() == nil {
			w.config.Log.Warn("cannot write to the API server; retrying", "error", err)
			retry = time.After(backoff.Step())
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-w.mirror.seen:
		}
	}
}

// ensureClass creates the GatewayClass. The chart cannot, since the CRDs may be installed after it.
func (t *term) ensureClass(ctx context.Context) error {
	r := t.mirror.resource(gatewayapi.KindGatewayClass)
	if r == nil || t.mirror.snapshot(r.Name)[problem.Ref{Kind: r.Name, Name: className}] != nil {
		return nil
	}
	body := fmt.Appendf(nil, `{"apiVersion":"%s/%s","kind":%q,"metadata":{"name":%q},"spec":{"controllerName":%q}}`,
		r.Group, r.version, r.Name, className, gatewayapi.ControllerName)
	err := t.api.Post().AbsPath(r.path("")).SetHeader("Content-Type", "application/json").Body(body).Timeout(requestTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create GatewayClass %s: %w", className, err)
	}
	return nil
}

// statusWrite is a patch that only the version of the object that it was made for takes.
type statusWrite struct {
	entry  *entry
	patch  []byte
	wanted string
	// faults each get an Event once the patch is taken.
	faults []metav1.Condition
}

func (t *term) syncStatuses(ctx context.Context, now *served) error {
	writes := t.planStatuses(now)
	errs := make([]error, len(writes))
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for i, write := range writes {
		group.Go(func() error {
			errs[i] = t.writeStatus(ctx, write)
			return errs[i]
		})
	}
	first := group.Wait()
	for i, write := range writes {
		if errs[i] == nil {
			t.written[write.entry] = write.wanted
		}
	}
	if first == nil && len(writes) == writesPerPass {
		t.mirror.seen.Fire()
	}
	return first
}

func (t *term) planStatuses(now *served) (writes []statusWrite) {
	unjudged := make(map[problem.Ref]*entry)
	for _, kind := range gatewayapi.Kinds {
		if kind.Reported {
			maps.Copy(unjudged, t.mirror.snapshot(kind.Name))
		}
	}
	settled, written := make(map[*entry]*gatewayapi.Version, len(unjudged)), make(map[*entry]string)
	consider := func(e *entry, version *gatewayapi.Version, want func() gatewayapi.Status) {
		if version != nil && t.settled[e] == version {
			settled[e] = version
			return
		}
		if len(writes) == writesPerPass {
			return
		}
		status := want()
		if wanted := string(encode(status)); t.written[e] == wanted {
			written[e] = wanted
		} else if patch := statusPatch(e, status, t.config.Controllers, metav1.Now()); patch != nil {
			writes = append(writes, statusWrite{e, patch, wanted, newFaults(e, status)})
		} else {
			settled[e] = version
		}
	}
	for verdict := range now.result.Verdicts(now.bindErrors) {
		e := unjudged[verdict.Ref]
		delete(unjudged, verdict.Ref)
		// Otherwise a newer Result is on its way.
		if e != nil && e.object.Value.GetUID() == verdict.Object.GetUID() && e.object.Value.GetGeneration() == verdict.Object.GetGeneration() {
			consider(e, verdict.Version, verdict.Status)
		}
	}
	for _, e := range unjudged {
		consider(e, notOurs, func() gatewayapi.Status { return gatewayapi.Status{} })
	}
	t.settled, t.written = settled, written
	return writes
}

func (t *term) writeStatus(ctx context.Context, write statusWrite) error {
	ref := write.entry.object.Ref
	err := t.api.Patch(types.MergePatchType).AbsPath(write.entry.resource.path(ref.Namespace), ref.Name, "status").
		Param("fieldManager", fieldManager).Body(write.patch).Timeout(requestTimeout).Do(ctx).Error()
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil // The watch brings what is there now.
	case err != nil:
		return fmt.Errorf("write the status of %s: %w", ref, err)
	}
	for _, fault := range write.faults {
		t.events.Event(write.entry.reference(), corev1.EventTypeWarning, fault.Reason, fault.Message)
	}
	return nil
}

// encode is for types that have no way to fail.
func encode[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
