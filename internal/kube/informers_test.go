package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// watchCounter is a transport that counts the open watches of each resource, and can delay their events.
type watchCounter struct {
	next http.RoundTripper
	// delay holds events back while it is locked.
	delay sync.RWMutex

	mu   sync.Mutex
	open map[string]int
}

func (w *watchCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusOK && r.URL.Query().Get("watch") == "true" {
		resource := path.Base(r.URL.Path)
		w.count(resource, 1)
		response.Body = &watchBody{response.Body, w, sync.OnceFunc(func() { w.count(resource, -1) })}
	}
	return response, err
}

func (w *watchCounter) count(resource string, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[resource] += change
	if w.open[resource] == 0 {
		delete(w.open, resource)
	}
}

func (w *watchCounter) await(t *testing.T, want map[string]int) {
	t.Helper()
	nstest.Eventually(t, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !maps.Equal(w.open, want) {
			return fmt.Errorf("the open watches are %v, want %v", w.open, want)
		}
		return nil
	})
}

type watchBody struct {
	io.ReadCloser
	counter *watchCounter
	closed  func()
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.counter.delay.RLock()
	defer b.counter.delay.RUnlock()
	return n, err
}

func (b *watchBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}

func connect(t *testing.T, objects ...kube.Object) (*kubetest.Server, *kube.Client, *watchCounter) {
	api, watches := kubetest.New(t), &watchCounter{next: http.DefaultTransport, open: map[string]int{}}
	api.Put(objects...)
	client, err := kube.NewClient(&rest.Config{Host: api.Serve(nil), QPS: -1, Transport: watches})
	must(t, err)
	return api, client, watches
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func node(name, zone string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": zone}}}
}

func describe(nodes ...*corev1.Node) (text string) {
	for _, n := range nodes {
		if n == nil {
			text += "[]"
		} else {
			text += "[" + n.Name + " " + n.Labels["zone"] + "]"
		}
	}
	return text
}

func TestUsersShareOneWatchUntilTheLastLeaves(t *testing.T) {
	_, client, watches := connect(t)
	fenced, err := client.WithTransport(func(next http.RoundTripper) http.RoundTripper { return next })
	must(t, err)
	agent, stopAgent := context.WithCancel(t.Context())
	defer stopAgent()
	leader, stopLeader := context.WithCancel(t.Context())
	defer stopLeader()
	must(t, kube.WaitForSync(t.Context(),
		client.Informers.Nodes(agent), client.Informers.Services(agent), client.Informers.Services(agent),
		fenced.Informers.Nodes(leader), fenced.Informers.Services(leader), fenced.Informers.Pods(leader)))
	watches.await(t, map[string]int{"nodes": 1, "services": 1, "pods": 1})
	stopLeader()
	watches.await(t, map[string]int{"nodes": 1, "services": 1})
	stopAgent()
	watches.await(t, nil)
	client.Informers.Pods(t.Context())
	watches.await(t, map[string]int{"pods": 1})
}

func TestAHandlerEndsWithItsUserAndAnIndexCanBeAskedForAgain(t *testing.T) {
	api, client, _ := connect(t, node("a", "east"))
	zoneOf := func(n *corev1.Node) []string { return []string{n.Labels["zone"]} }
	var firstCalls, laterCalls atomic.Int32
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	first, later := client.Informers.Nodes(ctx), client.Informers.Nodes(t.Context())
	first.Index("zone", zoneOf)
	must(t, kube.WaitForSync(ctx, first.OnChange(func(_, _ *corev1.Node) { firstCalls.Add(1) })))
	leave()

	inZone := later.Index("zone", zoneOf)
	must(t, kube.WaitForSync(t.Context(), later.OnChange(func(_, _ *corev1.Node) { laterCalls.Add(1) })))
	api.Put(node("b", "east"))
	nstest.Eventually(t, func() error {
		if laterCalls.Load() != 2 {
			return errors.New("the later user has not seen both Nodes")
		}
		return nil
	})
	if got := describe(inZone("east")...); got != "[a east][b east]" {
		t.Errorf("the index has %s", got)
	}
	if got := firstCalls.Load(); got != 1 {
		t.Errorf("the first user's handler ran %d times, want once", got)
	}
}

func TestANarrowedViewActsAsASelector(t *testing.T) {
	api, client, _ := connect(t, node("a", "east"), node("b", "west"))
	east := client.Informers.Nodes(t.Context()).Where(func(n *corev1.Node) bool { return n.Labels["zone"] == "east" })
	changes := make(chan string, 8)
	must(t, kube.WaitForSync(t.Context(), east.OnChange(func(before, after *corev1.Node) { changes <- describe(before, after) })))
	api.Put(node("c", "west"), node("a", "west"), node("b", "east"))
	got, want := []string{<-changes, <-changes, <-changes}, []string{"[][a east]", "[a east][]", "[][b east]"}
	if !slices.Equal(got, want) {
		t.Errorf("the handler saw %q, want %q", got, want)
	}
	if _, found := east.Get("", "a"); found || describe(east.List()...) != "[b east]" {
		t.Errorf("a is found: %v; the list is %s", found, describe(east.List()...))
	}
}

func TestCatchUpWaitsForALaggingInformer(t *testing.T) {
	for want, edit := range map[string]func(*kubetest.Server){
		"[a east][b east]": func(api *kubetest.Server) { api.Put(node("b", "east")) },
		"[a west]":         func(api *kubetest.Server) { api.Put(node("a", "west")) },
		"":                 func(api *kubetest.Server) { api.Delete(node("a", "east")) },
	} {
		api, client, watches := connect(t, node("a", "east"))
		must(t, client.Informers.Nodes(t.Context()).CatchUp(t.Context()))
		watches.await(t, map[string]int{"nodes": 1})
		watches.delay.Lock()
		edit(api)
		// This takes the list's version beyond any that the Nodes' informer will see.
		api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})

		nodes := client.Informers.Nodes(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if nodes.CatchUp(ctx) == nil {
			t.Errorf("CatchUp returned with %q while the server had %q", describe(nodes.List()...), want)
		}
		cancel()
		watches.delay.Unlock()
		must(t, nodes.CatchUp(t.Context()))
		if got := describe(nodes.List()...); got != want {
			t.Errorf("after CatchUp the cache has %q, want %q", got, want)
		}
	}
}
