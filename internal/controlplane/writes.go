package controlplane

import (
	"cmp"
	"context"
	"encoding/json"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/reference"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
)

// FieldManager names Weft in objects' managed fields.
const FieldManager = "weft"

// Write is one change to the API server.
type Write struct {
	// Key says what is written, for the log. Writes with one Key never overlap, and the latest replaces any that waits.
	Key string
	// Tenant groups the Writes that wait behind each other. It is a namespace, or the name of a cluster-scoped object.
	Tenant string
	// Do makes the request. A conflict, or an object that is missing or exists, is not retried:
	// the change that caused it makes the Rule run again.
	Do func(context.Context) error
	// Object, if set, gets an Event when the API server refuses the Write.
	Object *corev1.ObjectReference
	// Refused, if set, is called then instead, from another goroutine.
	Refused func(error)
}

// Write makes w in the background. It retries until w succeeds, or r's next run no longer asks for it.
func (l *Loop) Write(r *memo.Reader, w Write) {
	l.writes.submit(&w)
	r.Undo(func() { l.writes.cancel(&w) })
}

// WriteObject is Write for a change to object itself. what is its kind, or says which part of it changes.
func (l *Loop) WriteObject(r *memo.Reader, what string, object kube.Object, do func(context.Context) error) {
	l.Write(r, Write{
		Key:    path.Join(what, object.GetNamespace(), object.GetName()),
		Tenant: cmp.Or(object.GetNamespace(), object.GetName()),
		Object: Reference(object),
		Do:     do,
	})
}

// Reference returns what an Event needs of an object. It is nil for one that does not exist yet.
func Reference(object kube.Object) *corev1.ObjectReference {
	if object.GetUID() == "" {
		return nil
	}
	ref, _ := reference.GetReference(kube.Scheme, object) // It fails only on a kind that Scheme lacks.
	return ref
}

// TenantsWaiting counts the tenants whose Writes wait only because the API server is busy with others'.
func (l *Loop) TenantsWaiting() int { return l.writes.tenantsWaiting() }

// Updater is the Update or UpdateStatus method of any typed client.
type Updater[T any] func(context.Context, T, metav1.UpdateOptions) (T, error)

// Update stores edited in place of object, and reports whether the two differ.
func Update[T kube.Object](l *Loop, r *memo.Reader, kind string, update Updater[T], object, edited T) bool {
	if equality.Semantic.DeepEqual(object, edited) {
		return false
	}
	l.WriteObject(r, kind, object, func(ctx context.Context) error {
		_, err := update(ctx, edited, metav1.UpdateOptions{FieldManager: FieldManager})
		return err
	})
	return true
}

// Annotate sets object's annotations to want, where an empty value removes one. It reports whether any differed.
// resource is that of a core kind, such as "pods".
func (l *Loop) Annotate(r *memo.Reader, resource string, object kube.Object, want map[string]string) bool {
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
	if len(changes) == 0 {
		return false
	}
	var body struct {
		Metadata struct {
			// The version keeps the patch off a later object of the same name.
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	body.Metadata.ResourceVersion, body.Metadata.Annotations = object.GetResourceVersion(), changes
	patch, _ := json.Marshal(body) // It holds only strings.

	// Thousands of these may wait, so they do not keep the object.
	namespace, name := object.GetNamespace(), object.GetName()
	l.WriteObject(r, "annotations of "+resource, object, func(ctx context.Context) error {
		request := l.Kube.CoreV1().RESTClient().Patch(types.MergePatchType).NamespaceIfScoped(namespace, namespace != "")
		return request.Resource(resource).Name(name).Param("fieldManager", FieldManager).Body(patch).Do(ctx).Error()
	})
	return true
}
