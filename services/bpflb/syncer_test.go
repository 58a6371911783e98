package bpflb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/services/service"
)

// memoryMaps refuses a Key that another Service holds, as the kernel's programmer does.
type memoryMaps struct {
	servicemap.Programmer
	entries map[servicemap.Key]servicemap.Entry
	// calls has the names given to Upsert, and "sweep".
	calls []string
	full  bool
}

func (m *memoryMaps) Upsert(name string, frontends []servicemap.Frontend, pause servicemap.Pause) error {
	m.calls = append(m.calls, name)
	if name == "test/huge" {
		pause.After(1000 * entriesPerSecond)
	}
	for _, f := range frontends {
		if holder := m.entries[f.Key].Service; m.full || holder != "" && holder != name {
			return errors.New("no room")
		}
	}
	maps.DeleteFunc(m.entries, func(_ servicemap.Key, e servicemap.Entry) bool { return e.Service == name })
	for _, f := range frontends {
		m.entries[f.Key] = servicemap.Entry{Service: name, Frontend: f}
	}
	return nil
}

func (m *memoryMaps) Withdraw(name string, keep []servicemap.Frontend) error {
	maps.DeleteFunc(m.entries, func(key servicemap.Key, e servicemap.Entry) bool {
		return e.Service == name && !slices.ContainsFunc(keep, func(f servicemap.Frontend) bool { return f.Key == key })
	})
	return nil
}

func (m *memoryMaps) Lookup(key servicemap.Key) (servicemap.Entry, bool, error) {
	entry, found := m.entries[key]
	return entry, found, nil
}

func (m *memoryMaps) Sweep() error {
	m.calls = append(m.calls, "sweep")
	return nil
}

func (m *memoryMaps) Dump() ([]servicemap.Entry, error) {
	return slices.Collect(maps.Values(m.entries)), nil
}

type fixture struct {
	t      *testing.T
	api    *kubetest.Server
	maps   *memoryMaps
	syncer *Syncer
	// checks has the handlers of the open health-check ports.
	checks map[uint16]http.Handler
	closed map[uint16]<-chan struct{}
}

func newFixture(t *testing.T, objects ...kube.Object) *fixture {
	f := &fixture{
		t: t, api: kubetest.New(t), maps: &memoryMaps{entries: map[servicemap.Key]servicemap.Entry{}},
		checks: map[uint16]http.Handler{}, closed: map[uint16]<-chan struct{}{},
	}
	f.api.Put(append(objects, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "test"}})...)
	client := f.api.Client()
	view := nodeview.Watch(t.Context(), client, "node1", networktest.Config(t))
	if err := kube.WaitForSync(t.Context(), view); err != nil {
		t.Fatal(err)
	}
	watcher, err := Watch(t.Context(), client, view, service.Settings{BPF: true})
	if err != nil {
		t.Fatal(err)
	}
	f.syncer = NewSyncer(watcher, f.maps, func(ctx context.Context, port uint16, handler http.Handler) error {
		f.checks[port], f.closed[port] = handler, ctx.Done()
		return nil
	}, prometheus.NewRegistry())
	return f
}

// await syncs until "weft services" would show these lines.
func (f *fixture) await(want ...string) {
	f.t.Helper()
	nstest.Eventually(f.t, func() error {
		syncErr := f.syncer.Sync(f.t.Context())
		reports, err := f.syncer.watcher.Report(f.maps)
		var got []string
		for _, s := range reports {
			for _, frontend := range s.Frontends {
				got = append(got, fmt.Sprint(s.Name, " ", frontend.Vpc, " ", frontend.Address, " ", frontend.Backends))
			}
		}
		if !slices.Equal(got, want) {
			err = fmt.Errorf("got %q, want %q", got, want)
		}
		return errors.Join(syncErr, err)
	})
}

func testService(t *testing.T, name, clusterIP, more string) *corev1.Service {
	return new(networktest.Decode[corev1.Service](t, fmt.Sprintf(
		"{metadata: {namespace: test, name: %s}, spec: {selector: {a: b}, clusterIPs: [%s], ports: [{port: 80}], %s}}", name, clusterIP, more)))
}

func testSlice(t *testing.T, name, endpoints string) *discoveryv1.EndpointSlice {
	return new(networktest.Decode[discoveryv1.EndpointSlice](t, fmt.Sprintf(
		"{metadata: {namespace: test, name: %s, labels: {kubernetes.io/service-name: %[1]s}}, ports: [{port: 81}], endpoints: [%s]}", name, endpoints)))
}

func TestALocalNodePortFollowsItsNodesAddress(t *testing.T) {
	t.Parallel()
	local := testService(t, "a", "10.96.0.1", "type: NodePort, externalTrafficPolicy: Local")
	local.Spec.Ports[0].NodePort = 30080
	f := newFixture(t, local, testSlice(t, "a", "{addresses: [192.0.2.9], nodeName: node2}"))
	const backend = " [{192.0.2.9:81 ovn-cluster }]"
	own := []string{"a ovn-cluster 10.96.0.1:80" + backend, "a  0.0.0.0:30080 []", "a ovn-cluster 0.0.0.0:30080" + backend}
	f.await(own...)
	for _, address := range []string{"172.18.0.2", "172.18.0.3"} {
		f.api.Put(new(networktest.Decode[corev1.Node](t, "{metadata: {name: node2}, status: {addresses: [{type: InternalIP, address: "+address+"}]}}")))
		f.await(append(own, "a ovn-cluster "+address+":30080"+backend)...)
	}
}

func TestAChangeWritesOnlyItsService(t *testing.T) {
	t.Parallel()
	a := testService(t, "a", "10.96.0.1", "")
	f := newFixture(t, a, testService(t, "b", "10.96.0.2", ""))
	f.await("a ovn-cluster 10.96.0.1:80 []", "b ovn-cluster 10.96.0.2:80 []")
	if at := slices.Index(f.maps.calls, "sweep"); at != 2 {
		t.Errorf("the sweep must follow both Services: %q", f.maps.calls)
	}
	f.maps.calls = nil
	f.api.Put(testSlice(t, "b", "{addresses: [10.16.0.1]}"))
	f.await("a ovn-cluster 10.96.0.1:80 []", "b ovn-cluster 10.96.0.2:80 [{10.16.0.1:81 ovn-cluster }]")
	if !slices.Equal(f.maps.calls, []string{"test/b"}) {
		t.Errorf("it wrote %q", f.maps.calls)
	}

	f.api.Put(testService(t, "c", "10.96.0.1", ""), testSlice(t, "b", ""))
	f.api.Delete(a)
	f.await("b ovn-cluster 10.96.0.2:80 []", "c ovn-cluster 10.96.0.1:80 []")
}

func TestANamespaceThatIsBehindLetsGoOfItsAddresses(t *testing.T) {
	t.Parallel()
	old := testService(t, "old", "10.96.0.1", "")
	f := newFixture(t, old, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
	f.await("old ovn-cluster 10.96.0.1:80 []")
	f.api.Put(testService(t, "huge", "10.96.0.2", ""))
	nstest.Eventually(t, func() error {
		if err := f.syncer.Sync(t.Context()); err != nil || !slices.Contains(f.maps.calls, "test/huge") {
			return errors.Join(err, errors.New("the huge Service has not begun"))
		}
		return nil
	})
	f.api.Delete(old)
	heir := testService(t, "heir", "10.96.0.1", "")
	heir.Namespace = "other"
	f.api.Put(heir)
	f.await("heir ovn-cluster 10.96.0.1:80 []")
}

func TestAServiceFollowsItsVpc(t *testing.T) {
	t.Parallel()
	const networks = "Vpc/blue: {}\nSubnet/net: {vpc: blue, cidrBlock: 10.1.0.0/24, namespaceSelectors: [{matchLabels: {team: blue}}]}"
	in := networktest.Input(t, networks)
	f := newFixture(t, in.Vpcs[0], in.Subnets[0], testService(t, "a", "10.96.0.1", ""), testService(t, "b", "10.96.0.2", ""),
		testSlice(t, "a", "{addresses: [10.1.0.5], targetRef: {kind: Pod, name: web}}"))
	f.await("a ovn-cluster 10.96.0.1:80 [{10.1.0.5:81 ovn-cluster web}]", "b ovn-cluster 10.96.0.2:80 []")
	f.api.Put(networktest.Record(t, networktest.Model(t, networks), "web", "net", "10.1.0.5").Object())
	const inBlue = "a blue 10.96.0.1:80 [{10.1.0.5:81 blue web}]"
	f.await(inBlue, "b ovn-cluster 10.96.0.2:80 []")
	f.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "test", Labels: map[string]string{"team": "blue"}}})
	f.await(inBlue, "b blue 10.96.0.2:80 []")
	f.api.Delete(in.Subnets[0])
	f.await(inBlue, "b ovn-cluster 10.96.0.2:80 []")
}

func TestAFailureIsReportedAndDelaysTheSweep(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testService(t, "a", "10.96.0.1", ""))
	f.maps.full = true
	for _, wantSweep := range []bool{false, true} {
		if err := f.syncer.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), "test/a: no room") || slices.Contains(f.maps.calls, "sweep") != wantSweep {
			t.Errorf("got %v, after %q", err, f.maps.calls)
		}
		f.syncer.started = time.Now().Add(-sweepDelay)
	}
	f.maps.full = false
	f.await("a ovn-cluster 10.96.0.1:80 []")
}

func TestHealthCheckNodePort(t *testing.T) {
	t.Parallel()
	const port = 31000
	s := testService(t, "a", "10.96.0.1", "healthCheckNodePort: 31000")
	f := newFixture(t, s)
	expect := func(status, endpoints int) {
		t.Helper()
		got := httptest.NewRecorder()
		f.checks[port].ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/healthz", nil))
		if want := fmt.Sprintf(`{"service":{"namespace":"test","name":"a"},"localEndpoints":%d}`+"\n", endpoints); got.Code != status || got.Body.String() != want {
			t.Errorf("got %d %s, want %d %s", got.Code, got.Body, status, want)
		}
	}
	f.await("a ovn-cluster 10.96.0.1:80 []")
	expect(http.StatusServiceUnavailable, 0)
	f.api.Put(testSlice(t, "a", "{addresses: [10.16.0.1], nodeName: node1}"))
	f.await("a ovn-cluster 10.96.0.1:80 [{10.16.0.1:81 ovn-cluster }]")
	expect(http.StatusOK, 1)
	f.api.Delete(s)
	f.await()
	select {
	case <-f.closed[port]:
	default:
		t.Error("the port outlives its Service")
	}
}
