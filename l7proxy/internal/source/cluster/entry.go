package cluster

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// resource is a kind at the version that the cluster serves.
type resource struct {
	gatewayapi.Kind
	version string
	// copied is set where the objects come from the leader's copies.
	copied bool
}

// path returns the resource's URL path in a namespace, or in all of them.
func (r *resource) path(namespace string) string {
	path := "/apis/" + r.Group + "/" + r.version
	if r.Group == "" {
		path = "/api/" + r.version
	}
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + r.Resource
}

// entry is one version of an object, as an informer stores it. It never changes once it is stored.
type entry struct {
	resource        *resource
	object          *gatewayapi.Object
	resourceVersion string
	// status stays encoded, which is smaller, since only the writer reads it.
	status json.RawMessage
	copy   copyState
}

// decode never fails: an object that cannot be read carries that as a problem.
func (r *resource) decode(data []byte) *entry {
	if r.copied {
		return r.decodeCopy(data)
	}
	var envelope struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status json.RawMessage `json:"status"`
	}
	_ = json.Unmarshal(data, &envelope) // The stream's decoder has checked the syntax.
	e := &entry{resource: r, object: r.FromServer(data), resourceVersion: envelope.Metadata.ResourceVersion}
	e.object.OmitLargeBody()
	if r.Reported {
		e.status = envelope.Status
	}
	return e
}

// GetObjectMeta implements metav1.ObjectMetaAccessor. It makes up the little that
// an informer reads, because a whole ObjectMeta would be four times an entry's size.
func (e *entry) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.object.Ref.Namespace, Name: e.object.Ref.Name, ResourceVersion: e.resourceVersion}
}

// GetObjectKind implements runtime.Object.
func (e *entry) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. What never changes can be shared.
func (e *entry) DeepCopyObject() runtime.Object { return e }
