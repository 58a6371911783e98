package controlplane

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
)

const (
	writeWorkers = 4
	// WriteTimeout bounds one write to the API server.
	WriteTimeout = 20 * time.Second
	// FirstRetry is the pause after a failure. It doubles up to LongestRetry.
	FirstRetry   = 100 * time.Millisecond
	LongestRetry = 5 * time.Second
	// FieldManager names Weft in objects' managed fields.
	FieldManager = "weft"
)

// writeQueue keeps slow API writes out of the control loop.
type writeQueue struct {
	queue workqueue.TypedRateLimitingInterface[string]
	log   *slog.Logger

	mu      sync.Mutex
	pending map[string]func(context.Context) error
}

func startWriteQueue(ctx context.Context, log *slog.Logger) *writeQueue {
	q := &writeQueue{
		queue:   workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](FirstRetry, LongestRetry)),
		log:     log,
		pending: map[string]func(context.Context) error{},
	}
	context.AfterFunc(ctx, q.queue.ShutDown)
	for range writeWorkers {
		go func() {
			for key, closed := q.queue.Get(); !closed; key, closed = q.queue.Get() {
				q.run(ctx, key)
				q.queue.Done(key)
			}
		}()
	}
	return q
}

func (q *writeQueue) submit(key string, write func(context.Context) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending[key] = write
	q.queue.Add(key)
}

// cancel drops a write that is no longer needed, so that a retry cannot store an outdated value.
func (q *writeQueue) cancel(key string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.pending, key)
}

func (q *writeQueue) run(ctx context.Context, key string) {
	q.mu.Lock()
	write := q.pending[key]
	delete(q.pending, key)
	q.mu.Unlock()
	if write == nil {
		q.queue.Forget(key)
		return
	}
	bounded, cancel := context.WithTimeout(ctx, WriteTimeout)
	defer cancel()
	err := write(bounded)
	if err == nil || ctx.Err() != nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		q.queue.Forget(key)
		return
	}
	q.log.Warn("write failed and will be retried", "what", key, "error", err)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pending[key] == nil {
		q.pending[key] = write
	}
	q.queue.AddRateLimited(key)
}

// Patcher is the Patch method of any typed client.
type Patcher[T any] func(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (T, error)

// Annotate sets object's annotations to want, where an empty value removes one. It reports whether any differed.
func Annotate[T metav1.Object](t *Term, kind string, object T, patch Patcher[T], want map[string]string) bool {
	var body struct {
		Metadata struct {
			// The version keeps the patch off a later object of the same name.
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	changes := map[string]*string{}
	for key, value := range want {
		switch {
		case object.GetAnnotations()[key] == value:
		case value == "":
			changes[key] = nil
		default:
			changes[key] = &value
		}
	}
	key := "annotations of " + kind + "/" + object.GetNamespace() + "/" + object.GetName()
	if len(changes) == 0 {
		t.writes.cancel(key)
		return false
	}
	body.Metadata.ResourceVersion, body.Metadata.Annotations = object.GetResourceVersion(), changes
	t.Write(key, func(ctx context.Context) error {
		data, err := json.Marshal(body)
		if err == nil {
			_, err = patch(ctx, object.GetName(), types.MergePatchType, data, metav1.PatchOptions{FieldManager: FieldManager})
		}
		return err
	})
	return true
}
