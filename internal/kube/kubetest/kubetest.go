// Package kubetest is a small API server, for tests of what reads and writes one. It keeps resource versions,
// generations, finalizers and status subresources. It validates nothing, and its lists and watches ignore
// selectors and namespaces. It listens only where it is told to.
package kubetest

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/kube"
)

// kinds are by resource.
var kinds = map[string]string{
	"services": "Service", "endpointslices": "EndpointSlice", "servicecidrs": "ServiceCIDR", "namespaces": "Namespace",
	"nodes": "Node", "pods": "Pod", "configmaps": "ConfigMap", "events": "Event", "statefulsets": "StatefulSet",
	"networkpolicies": "NetworkPolicy", "network-attachment-definitions": "NetworkAttachmentDefinition",
	"ips": "IP", "vpcs": "Vpc", "subnets": "Subnet", "ippools": "IPPool", "vpc-egress-gateways": "VpcEgressGateway",
	"ovn-eips": "OvnEip", "ovn-snat-rules": "OvnSnatRule", "provider-networks": "ProviderNetwork", "vlans": "Vlan", "bgp-confs": "BgpConf",
	"ovn-fips": "OvnFip", "ovn-dnat-rules": "OvnDnatRule", "vpc-nat-gateways": "VpcNatGateway", "iptables-eips": "IptablesEIP",
	"iptables-fip-rules": "IptablesFIPRule", "iptables-dnat-rules": "IptablesDnatRule", "iptables-snat-rules": "IptablesSnatRule",
}

// Server holds objects by kind.
type Server struct {
	t testing.TB

	// writing makes each of a client's writes atomic. It guards admit and writes.
	writing sync.Mutex
	admit   func(kube.Object) error
	writes  []string

	mu      sync.Mutex
	objects map[string]map[string]json.RawMessage
	// history has every event. An object's resource version is its length after the event.
	history []event
	changed chan struct{}
}

type event struct {
	kind string
	metav1.WatchEvent
}

// New returns a Server with no objects.
func New(t testing.TB) *Server {
	return &Server{t: t, objects: map[string]map[string]json.RawMessage{}, changed: make(chan struct{})}
}

// Serve answers on listener, or on loopback if it is nil, until the test ends. It returns the URL.
func (s *Server) Serve(listener net.Listener) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.answer))
	if listener != nil {
		server.Listener.Close()
		server.Listener = listener
	}
	server.Start()
	s.t.Cleanup(server.Close)
	return server.URL
}

// Client serves on loopback, and returns a client of that.
func (s *Server) Client() *kube.Client {
	s.t.Helper()
	client, err := kube.NewClient(&rest.Config{Host: s.Serve(nil), QPS: -1})
	if err != nil {
		s.t.Fatal(err)
	}
	return client
}

// Put creates or replaces the objects.
func (s *Server) Put(objects ...kube.Object) {
	for _, object := range objects {
		s.record(watch.Modified, object)
	}
}

// Delete removes an object.
func (s *Server) Delete(object kube.Object) { s.record(watch.Deleted, object) }

func (s *Server) record(change watch.EventType, object kube.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, _, err := kube.Scheme.ObjectKinds(object)
	if err != nil {
		s.t.Fatal(err)
	}
	object.GetObjectKind().SetGroupVersionKind(known[0])
	object.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	data, err := json.Marshal(object)
	if err != nil {
		s.t.Fatal(err)
	}
	kind, key := known[0].Kind, object.GetNamespace()+"/"+object.GetName()
	if s.objects[kind] == nil {
		s.objects[kind] = map[string]json.RawMessage{}
	}
	if s.objects[kind][key] == nil {
		change = watch.Added
	}
	s.objects[kind][key] = data
	if change == watch.Deleted {
		delete(s.objects[kind], key)
	}
	s.history = append(s.history, event{kind, metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Raw: data}}})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.Method != http.MethodGet {
		s.answerWrite(w, r)
		return
	}
	switch kind, query := kinds[path.Base(r.URL.Path)], r.URL.Query(); {
	case kind == "" || query.Has("sendInitialEvents"):
		w.WriteHeader(http.StatusNotFound) // A client falls back from a streaming list to a plain one.
	case query.Get("watch") == "true":
		since, _ := strconv.Atoi(query.Get("resourceVersion"))
		s.watch(w, r, kind, since)
	default:
		s.list(w, metav1.TypeMeta{APIVersion: parsePath(r.URL.Path).kind.GroupVersion().String(), Kind: kind + "List"}, kind)
	}
}

func (s *Server) list(w http.ResponseWriter, listKind metav1.TypeMeta, kind string) {
	s.mu.Lock()
	list := struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}{listKind, metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.history))}, slices.Collect(maps.Values(s.objects[kind]))}
	s.mu.Unlock()
	_ = json.NewEncoder(w).Encode(list) // It fails only when the client has left.
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, kind string, since int) {
	for {
		s.mu.Lock()
		events, changed := s.history[since:], s.changed
		s.mu.Unlock()
		for _, e := range events {
			since++
			if e.kind == kind {
				_ = json.NewEncoder(w).Encode(e.WatchEvent) // Likewise.
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		case <-s.t.Context().Done():
			return
		}
	}
}
