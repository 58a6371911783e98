package cluster

import (
	"encoding/json"
	"maps"
	"reflect"
	"sync"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// resource is a kind at the version that the cluster serves.
type resource struct {
	gatewayapi.Kind
	version string
}

// path returns that of the resource in a namespace, or in all of them.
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

// entry is one version of an object. It never changes once it is in the mirror.
type entry struct {
	resource        *resource
	object          *gatewayapi.Object
	resourceVersion string
	// status stays encoded, which is smaller, since only the writer reads it.
	status json.RawMessage
}

func (r *resource) decode(data []byte) *entry {
	e := &entry{resource: r, object: r.FromServer(data)}
	if r.Reported {
		var rest struct {
			versioned
			Status json.RawMessage `json:"status"`
		}
		_ = json.Unmarshal(data, &rest) // The stream's decoder has checked the syntax.
		e.resourceVersion, e.status = rest.Metadata.ResourceVersion, rest.Status
	}
	return e
}

// mirror holds the cluster's objects.
type mirror struct {
	// changed fires for what translation reads, and seen for what the writer does.
	changed, seen kube.Trigger

	mu        sync.Mutex
	entries   map[string]map[problem.Ref]*entry // by kind
	resources map[string]*resource
	// changes holds nil for a deletion.
	changes map[problem.Ref]*gatewayapi.Object
}

func newMirror() *mirror {
	return &mirror{
		changed: kube.NewTrigger(), seen: kube.NewTrigger(), resources: make(map[string]*resource),
		entries: make(map[string]map[problem.Ref]*entry), changes: make(map[problem.Ref]*gatewayapi.Object),
	}
}

func (m *mirror) update(e *entry, deleted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if deleted {
		m.remove(e.object.Ref)
	} else {
		m.put(e)
	}
}

// replace takes a whole listing of a kind, in one namespace or all. The kind is served as r, or not at all if r is nil.
func (m *mirror) replace(kind, namespace string, r *resource, all []*entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resources[kind] = r
	m.seen.Fire()
	gone := maps.Clone(m.entries[kind])
	for _, e := range all {
		delete(gone, e.object.Ref)
		m.put(e)
	}
	for ref := range gone {
		if namespace == "" || ref.Namespace == namespace {
			m.remove(ref)
		}
	}
}

func (m *mirror) put(e *entry) {
	ref := e.object.Ref
	if old := m.entries[ref.Kind][ref]; old != nil && reflect.DeepEqual(old.object, e.object) {
		e.object = old.object
	} else {
		m.changes[ref] = e.object
		m.changed.Fire()
	}
	if m.entries[ref.Kind] == nil {
		m.entries[ref.Kind] = make(map[problem.Ref]*entry)
	}
	m.entries[ref.Kind][ref] = e
	m.wakeWriter(ref.Kind)
}

func (m *mirror) remove(ref problem.Ref) {
	delete(m.entries[ref.Kind], ref)
	m.changes[ref] = nil
	m.changed.Fire()
	m.wakeWriter(ref.Kind)
}

func (m *mirror) wakeWriter(kind string) {
	if r := m.resources[kind]; kind == gatewayapi.KindService || (r != nil && r.Reported) {
		m.seen.Fire()
	}
}

func (m *mirror) takeChanges() map[problem.Ref]*gatewayapi.Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	changes := m.changes
	m.changes = make(map[problem.Ref]*gatewayapi.Object)
	return changes
}

// resource returns nil for a kind that is not installed.
func (m *mirror) resource(kind string) *resource {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.resources[kind]
}

// snapshot returns the present entries of one kind.
func (m *mirror) snapshot(kind string) map[problem.Ref]*entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.entries[kind])
}
