package datapath

import (
	"bytes"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/agent/internal/health"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/services/bpflb"
	"github.com/weftnet/weft/services/service"
)

const benchNetworks = `
Vpc/blue: {}
Subnet/blue-1: {vpc: blue, cidrBlock: "10.0.1.0/24,fd00:1::/64", namespaces: [bench]}
`

// benchAPI holds what an agent or kube-proxy watches.
func benchAPI(t *testing.T, count int) *kubetest.Server {
	api, in := kubetest.New(t), networktest.Input(t, benchNetworks)
	api.Put(in.Vpcs[0], in.Subnets[0], &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: benchNamespace}}, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node0"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.1.1"}}},
	})
	for i := range count {
		api.Put(benchService(i), benchSlice(i, 0))
	}
	return api
}

// benchRig builds the VPC as the leader does, and returns the function that sets its balancers.
func benchRig(t *testing.T, count int, configure func(*Config)) (*rig, *serviceBench, func([]network.Frontend)) {
	r, model := newRig(t, rigOptions{version: ovntest.Newest, configure: configure}), networktest.Model(t, benchNetworks)
	applier := ovn.NewApplier(ovn.ApplierConfig{Address: r.ovn.NB, Writer: "bench", MayWrite: func(context.Context) error { return nil }, Changed: func() {}})
	t.Cleanup(applier.Close)
	units := ovn.TranslateNetworks(model)
	balance := func(frontends []network.Frontend) {
		_, err := applier.Apply(t.Context(), append(units, ovn.TranslateBalancers(model.Vpcs["blue"], frontends)))
		must(t, err)
	}
	balance(nil)
	r.nodes[1].stop() // An idle node would only compete for the CPU.
	r.nodes[1].chassis.Controller.Stop()
	return r, &serviceBench{count: count, gap: 200 * time.Millisecond, client: r.addPod(0, "blue", 1, 10).Host, backend: r.addPod(0, "blue", 1, 20).Host}, balance
}

// countedMaps counts the calls that write to the maps.
type countedMaps struct {
	servicemap.Programmer
	mu      sync.Mutex
	written map[string]int
}

func (m *countedMaps) Upsert(name string, frontends []servicemap.Frontend, pause servicemap.Pause) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.written[name]++
	return m.Programmer.Upsert(name, frontends, pause)
}

// benchBPF runs the agent's own loop, and fails if a change writes any other Service.
func benchBPF(t *testing.T, count int) *serviceBench {
	r, b, _ := benchRig(t, count, func(c *Config) { c.Services = true })
	api := benchAPI(t, count)
	client, maps := api.Client(), &countedMaps{Programmer: r.nodes[0].dp.Services(), written: map[string]int{}}
	view := nodeview.Watch(t.Context(), client, "node0", networktest.Config(t))
	must(t, kube.WaitForSync(t.Context(), view))
	watcher, err := bpflb.Watch(t.Context(), client, view, service.Settings{BPF: true})
	must(t, err)
	syncer := bpflb.NewSyncer(watcher, maps, nil, prometheus.NewRegistry())
	started := time.Now()
	must(t, syncer.Sync(t.Context()))
	t.Logf("the first sync of %d Services took %s", count, time.Since(started))
	var running sync.WaitGroup
	running.Go(func() {
		new(health.Outcome).Reconcile(t.Context(), testLogger(t), syncer.Wake(), 5*time.Second, syncer.Sync)
	})
	changed := map[string]bool{}
	t.Cleanup(func() {
		running.Wait()
		if len(changed) > 0 && len(maps.written) != len(changed) {
			t.Errorf("changes to %d Services wrote %d", len(changed), len(maps.written))
		}
	})
	b.change = func(_ int, slice *discoveryv1.EndpointSlice) {
		maps.mu.Lock()
		if len(changed) == 0 {
			clear(maps.written)
		}
		maps.mu.Unlock()
		changed[slice.Name] = true
		api.Put(slice)
	}
	return b
}

// benchOVN takes the leader's steps from an EndpointSlice on.
func benchOVN(t *testing.T, count int) *serviceBench {
	_, b, balance := benchRig(t, count, nil)
	model, frontends := networktest.Model(t, benchNetworks), make([]network.Frontend, count)
	translate := func(i int, slice *discoveryv1.EndpointSlice) {
		resolved, _ := service.Resolve(model, service.Settings{}, service.Input{
			Service: benchService(i), Slices: []*discoveryv1.EndpointSlice{slice}, Namespace: network.Namespace{Name: benchNamespace},
		})
		frontends[i] = resolved.Balanced()[0]
	}
	for i := range count {
		translate(i, benchSlice(i, 0))
	}
	balance(frontends)
	b.change = func(i int, slice *discoveryv1.EndpointSlice) {
		translate(i, slice)
		balance(frontends)
	}
	return b
}

// benchKubeProxy has the node route between the two pods, with no switch.
func benchKubeProxy(t *testing.T, count int) *serviceBench {
	node, api := nstest.NewHost(t), benchAPI(t, count)
	b := &serviceBench{count: count, client: nstest.NewHost(t), backend: nstest.NewHost(t), change: func(_ int, s *discoveryv1.EndpointSlice) { api.Put(s) }}
	b.gap = 1100 * time.Millisecond // No change should wait for the end of kube-proxy's shortest sync period.
	for subnet, pod := range []*nstest.Host{b.client, b.backend} {
		node.IP("link add pod%d type veth peer name eth0 netns %s\naddr add 10.0.%[1]d.1/24 dev pod%[1]d\nlink set pod%[1]d up", subnet, pod.Path)
		pod.IP("addr add 10.0.%d.20/24 dev eth0\nlink set eth0 up\nroute add default via 10.0.%[1]d.1", subnet)
	}
	must(t, namespaces.Sysctl(node.NS, map[string]string{"ipv4/ip_forward": "1"}))
	proxy := toolIn(t, node, "kube-proxy",
		"--master", api.Serve(listenIn(t, node, "127.0.0.1:0")), "--hostname-override", "node0", "--proxy-mode", "nftables",
		"--conntrack-max-per-core", "0", "--oom-score-adj", "0")
	var log bytes.Buffer
	proxy.Stderr = &log
	must(t, proxy.Start())
	t.Cleanup(func() {
		if err := proxy.Wait(); t.Failed() { // The end of the test kills it.
			t.Logf("kube-proxy: %v\n%s", err, &log)
		}
	})
	return b
}
