package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// apiServer is a mock that keeps objects as JSON, whether or not they fit a Go type.
// It pages lists, and records writes without applying them, apart from the Lease.
type apiServer struct {
	t   *testing.T
	url string
	// streamsLists says whether a watch can begin with the initial objects.
	streamsLists bool

	mu sync.Mutex
	// objects are by resource, and then by namespace and name.
	objects map[string]map[string]json.RawMessage
	// history has every event. An object's resource version is its length after the event.
	history []watchEvent
	// compacted is the oldest version from which a watch can go on.
	compacted int
	changed   chan struct{}
	watches   map[string]int // those open, by path
	refused   string         // a part of the paths that are answered with 403
	refusals  int
	writes    []string
	lease     *coordinationv1.Lease
}

type watchEvent struct {
	resource, key string
	Type          watch.EventType `json:"type"`
	Object        json.RawMessage `json:"object"`
}

func newAPIServer(t *testing.T, streamsLists bool) *apiServer {
	s := &apiServer{
		t: t, streamsLists: streamsLists,
		objects: map[string]map[string]json.RawMessage{}, changed: make(chan struct{}), watches: map[string]int{},
	}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// put creates or replaces an object, given in YAML.
func (s *apiServer) put(resource, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(watch.Modified, resource, text)
}

func (s *apiServer) delete(resource, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(watch.Deleted, resource, text)
}

// deleteUnseen deletes an object, and ends every watch with 410 Gone before it has reported that.
func (s *apiServer) deleteUnseen(resource, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(watch.Deleted, resource, text)
	s.compacted = len(s.history)
}

func (s *apiServer) record(change watch.EventType, resource, text string) {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		s.t.Fatal(err)
	}
	object.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	key := object.GetNamespace() + "/" + object.GetName()
	if s.objects[resource] == nil {
		s.objects[resource] = map[string]json.RawMessage{}
	}
	if s.objects[resource][key] == nil {
		change = watch.Added
	}
	s.objects[resource][key] = encode(object.Object)
	s.history = append(s.history, watchEvent{resource, key, change, s.objects[resource][key]})
	if change == watch.Deleted {
		delete(s.objects[resource], key)
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// locked runs f with the server's state to itself.
func (s *apiServer) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// typedKinds are those whose informers decode with a scheme, and so need to be told the kind.
var typedKinds = map[string]string{"vpcs": "Vpc", "subnets": "Subnet"}

var namespaceInPath = regexp.MustCompile(`/namespaces/([^/]+/)`)

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var keyPrefix string
	if match := namespaceInPath.FindStringSubmatch(r.URL.Path); match != nil {
		keyPrefix = match[1]
	}
	s.mu.Lock()
	if s.refused != "" && strings.Contains(r.URL.Path, s.refused) {
		s.refusals++
		s.mu.Unlock()
		fail(w, apierrors.NewForbidden(schema.GroupResource{}, "", io.EOF))
		return
	}
	s.mu.Unlock()
	switch query := r.URL.Query(); {
	case strings.Contains(r.URL.Path, "/leases"):
		s.locked(func() { s.serveLease(w, r) })
	case r.Method != http.MethodGet:
		body, _ := io.ReadAll(r.Body) // A broken request fails the test's comparison.
		s.locked(func() { s.writes = append(s.writes, fmt.Sprintf("%s %s %s", r.Method, r.URL.Path, body)) })
		fmt.Fprint(w, "{}")
	case path.Dir(r.URL.Path) == crdPath:
		s.locked(func() { s.serveDefinition(w, path.Base(r.URL.Path)) })
	case query.Has("sendInitialEvents") && !s.streamsLists:
		fail(w, apierrors.NewBadRequest("sendInitialEvents is not supported"))
	case query.Has("watch"):
		s.serveWatch(w, r, keyPrefix)
	default:
		s.locked(func() { s.serveList(w, r, keyPrefix) })
	}
}

func statusOf(err *apierrors.StatusError) json.RawMessage {
	err.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return encode(err.ErrStatus)
}

func fail(w http.ResponseWriter, err *apierrors.StatusError) {
	w.WriteHeader(int(err.ErrStatus.Code))
	send(w, statusOf(err))
}

func send[T any](w http.ResponseWriter, value T) { fmt.Fprintf(w, "%s\n", encode(value)) }

func (s *apiServer) serveDefinition(w http.ResponseWriter, name string) {
	if crd := s.objects[path.Base(crdPath)]["/"+name]; crd != nil {
		send(w, crd)
	} else {
		fail(w, apierrors.NewNotFound(schema.GroupResource{}, name))
	}
}

func (s *apiServer) serveLease(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		body, _ := io.ReadAll(r.Body) // A broken request does not decode.
		lease := new(coordinationv1.Lease)
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, lease); err != nil {
			fail(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		s.lease = lease
	}
	if s.lease == nil {
		fail(w, apierrors.NewNotFound(schema.GroupResource{}, leaseName))
		return
	}
	send(w, s.lease)
}

func (s *apiServer) keys(resource, prefix string) []string {
	keys := slices.Sorted(maps.Keys(s.objects[resource]))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (s *apiServer) serveList(w http.ResponseWriter, r *http.Request, keyPrefix string) {
	resource := path.Base(r.URL.Path)
	var list struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	name, byName := strings.CutPrefix(r.FormValue("fieldSelector"), "metadata.name=")
	if kind := typedKinds[resource]; kind != "" {
		list.APIVersion, list.Kind = "kubeovn.io/v1", kind+"List"
	} else if !byName && r.FormValue("limit") != strconv.Itoa(pageSize) || r.FormValue("resourceVersion") != "" {
		s.t.Errorf("%s is not a consistent list in pages", r.URL)
	}
	list.Metadata.ResourceVersion = strconv.Itoa(len(s.history))
	start, _ := strconv.Atoi(r.FormValue("continue"))
	keys := s.keys(resource, keyPrefix)[start:]
	if byName {
		keys = slices.DeleteFunc(keys, func(key string) bool { return key != keyPrefix+name })
	}
	if len(keys) > pageSize {
		keys = keys[:pageSize]
		list.Metadata.Continue = strconv.Itoa(start + pageSize)
	}
	for _, key := range keys {
		list.Items = append(list.Items, s.objects[resource][key])
	}
	send(w, list)
}

func (s *apiServer) serveWatch(w http.ResponseWriter, r *http.Request, keyPrefix string) {
	s.locked(func() { s.watches[r.URL.Path]++ })
	defer s.locked(func() { s.watches[r.URL.Path]-- })
	resource := path.Base(r.URL.Path)
	since, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	if r.FormValue("sendInitialEvents") == "true" {
		s.locked(func() {
			since = len(s.history)
			s.sendInitialEvents(w, resource, keyPrefix)
		})
	}
	for {
		s.mu.Lock()
		events, changed, expired := s.history[since:], s.changed, since < s.compacted
		s.mu.Unlock()
		if expired {
			send(w, watchEvent{Type: watch.Error, Object: statusOf(apierrors.NewResourceExpired("too old resource version"))})
			return
		}
		for _, event := range events {
			if event.resource == resource && strings.HasPrefix(event.key, keyPrefix) {
				send(w, event)
			}
		}
		since += len(events)
		_ = http.NewResponseController(w).Flush() // It fails only when the client has left.
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

func (s *apiServer) sendInitialEvents(w http.ResponseWriter, resource, keyPrefix string) {
	for _, key := range s.keys(resource, keyPrefix) {
		send(w, watchEvent{Type: watch.Added, Object: s.objects[resource][key]})
	}
	end := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(len(s.history)), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}}
	if kind := typedKinds[resource]; kind != "" {
		end.APIVersion, end.Kind = "kubeovn.io/v1", kind
	}
	send(w, watchEvent{Type: watch.Bookmark, Object: encode(end)})
}
