package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/backoff"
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
	config  Config
	api     rest.Interface
	objects *objectCache
	served  atomic.Pointer[served]
}

// Campaign competes to be the cluster's one writer until ctx ends. Report must have been called.
func (s *Source) Campaign(ctx context.Context) error {
	election := kube.Election{Lock: s.config.Kube.LeaseLock(s.config.Namespace, leaseName, s.config.NodeName), Lead: s.writer.lead}
	for ctx.Err() == nil {
		if err := election.Campaign(ctx); err != nil {
			return err
		}
	}
	return nil
}

// term is the writer's state from winning the Lease to losing it.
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

// lead writes until ctx ends. It retries every failure, and so returns nil.
func (w *writer) lead(ctx context.Context) error {
	t := &term{writer: w, events: w.config.Kube.EventRecorder(ctx, fieldManager, w.config.NodeName)}
	for delays := backoff.New(); backoff.Sleep(ctx, passInterval); {
		var retry <-chan time.Time
		now := w.served.Load()
		err := errors.Join(t.ensureClass(ctx), t.syncServices(ctx, now.result), t.syncStatuses(ctx, now))
		if err == nil {
			delays = backoff.New()
		} else if ctx.Err() == nil {
			w.config.Log.Warn("cannot write to the API server; retrying", "error", err)
			retry = time.After(delays.Step())
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-w.objects.wakeWriter:
		}
	}
	return nil
}

// ensureClass creates the GatewayClass. The chart cannot, since the CRDs may be installed after it.
func (t *term) ensureClass(ctx context.Context) error {
	r := t.objects.kind(gatewayapi.KindGatewayClass).resource
	if r == nil || t.objects.get(problem.Ref{Kind: r.Name, Name: className}) != nil {
		return nil
	}
	body := fmt.Appendf(nil, `{"apiVersion":"%s/%s","kind":%q,"metadata":{"name":%q},"spec":{"controllerName":%q}}`,
		r.Group, r.version, r.Name, className, gatewayapi.ControllerName)
	request := t.api.Post().AbsPath(r.path("")).SetHeader("Content-Type", "application/json").Body(body)
	err := request.Timeout(requestTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create GatewayClass %s: %w", className, err)
	}
	return nil
}

// statusWrite is a patch that applies only to the resource version that it was made for.
type statusWrite struct {
	entry  *entry
	patch  []byte
	wanted string
	// faults each get an Event once the patch has been accepted.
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
		t.objects.wakeWriter.Fire()
	}
	return first
}

func (t *term) planStatuses(now *served) (writes []statusWrite) {
	remaining := make(map[problem.Ref]*entry)
	for _, kind := range gatewayapi.Kinds {
		if kind.Reported {
			for _, e := range t.objects.kind(kind.Name).list() {
				remaining[e.object.Ref] = e
			}
		}
	}
	settled := make(map[*entry]*gatewayapi.Version, len(remaining))
	written := make(map[*entry]string)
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
		e := remaining[verdict.Ref]
		delete(remaining, verdict.Ref)
		// If the object has changed since it was translated, a newer Result is on its way.
		if e != nil && objectmeta.SameSpec(e.object.Value, verdict.Object) {
			consider(e, verdict.Version, verdict.Status)
		}
	}
	for _, e := range remaining {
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
