package backup

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/services/loadbalancer"
)

const testNamespace = "weft"

// testCluster is an API server in memory, whose UIDs start with its name.
type testCluster struct {
	*Cluster
	t      *testing.T
	name   string
	writes int
}

func newTestCluster(t *testing.T, name string) *testCluster {
	lists := map[schema.GroupVersionResource]string{ipResource: "IPList"}
	for _, k := range kinds {
		lists[k.resource] = k.name + "List"
	}
	agents := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "weft-agent", Labels: map[string]string{"app.kubernetes.io/name": "weft-agent"}}}
	builtin, custom := fake.NewClientset(agents), dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists)
	c := &testCluster{Cluster: &Cluster{builtin: builtin, custom: custom, namespace: testNamespace}, t: t, name: name}
	builtin.PrependReactor("*", "*", c.admit)
	custom.PrependReactor("*", "*", c.admit)
	return c
}

// admit adds what the fakes lack: dry runs and UIDs.
func (c *testCluster) admit(action clienttesting.Action) (handled bool, object runtime.Object, err error) {
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		object, handled = action.Object, action.CreateOptions.DryRun != nil
		if meta, ok := object.(metav1.Object); ok {
			meta.SetUID(c.uid(meta.GetName()))
		}
	case clienttesting.UpdateActionImpl:
		object, handled = action.Object, action.UpdateOptions.DryRun != nil
	case clienttesting.DeleteActionImpl:
	default:
		return false, nil, nil
	}
	if !handled {
		c.writes++
	}
	return handled, object, nil
}

func (c *testCluster) uid(name string) types.UID { return types.UID(c.name + "-" + name) }

func (c *testCluster) must(_ runtime.Object, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *testCluster) addObject(format string, args ...any) {
	c.t.Helper()
	object := &unstructured.Unstructured{Object: networktest.Decode[map[string]any](c.t, "{apiVersion: kubeovn.io/v1, "+fmt.Sprintf(format, args...)+"}")}
	k, _ := kindOf(object)
	c.must(c.custom.Resource(k.resource).Namespace(object.GetNamespace()).Create(c.t.Context(), object, metav1.CreateOptions{}))
}

// addRecord stores r with the address 10.0.0.host.
func (c *testCluster) addRecord(r network.Record, host byte) {
	c.t.Helper()
	r.Vpc, r.Subnet, r.MAC = "blue", "net", []byte{0x0a, 0, 0, 0, 0, host}
	r.Addresses, r.Gateways = []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, host}), 24)}, []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	ip := r.Object()
	ip.APIVersion, ip.Kind = "kubeovn.io/v1", "IP"
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(ip)
	c.must(nil, err)
	c.must(c.custom.Resource(ipResource).Create(c.t.Context(), &unstructured.Unstructured{Object: content}, metav1.CreateOptions{}))
}

func (c *testCluster) podRecord(name, set string) network.Record {
	return network.Record{Name: name + ".test", Holder: network.HolderPod, Namespace: "test", Pod: name, PodUID: c.uid(name), Node: "node1", StatefulSet: set}
}

// addPod puts a pod on a node. It runs if it is given an address.
func (c *testCluster) addPod(name, address string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: "node2"}}
	if address != "" {
		pod.Annotations, pod.Status.PodIPs = map[string]string{network.AnnotationLogicalSwitch: "net"}, []corev1.PodIP{{IP: address}}
	}
	c.must(c.builtin.CoreV1().Pods("test").Create(c.t.Context(), pod, metav1.CreateOptions{}))
}

// addService adds a LoadBalancer Service, which is a Gateway's if gateway is set.
func (c *testCluster) addService(name, gateway, address string) {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
	if gateway != "" {
		s.Labels = map[string]string{"gateway.networking.k8s.io/gateway-name": gateway}
		s.OwnerReferences = []metav1.OwnerReference{{Kind: "Gateway", Name: gateway, Controller: new(true)}}
	}
	loadbalancer.Hold(s, []netip.Addr{netip.MustParseAddr(address)})
	s.Status.Conditions = []metav1.Condition{{Type: loadbalancer.Condition}}
	c.must(c.builtin.CoreV1().Services("test").Create(c.t.Context(), s, metav1.CreateOptions{}))
}

func (c *testCluster) addSecret(name, key string) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"key": []byte(key)}}
	c.must(c.builtin.CoreV1().Secrets(testNamespace).Create(c.t.Context(), secret, metav1.CreateOptions{}))
}

// backUp goes through the file's stored form.
func (c *testCluster) backUp() *File {
	c.t.Helper()
	f, err := Read(bytes.NewReader(c.encoded()))
	c.must(nil, err)
	return f
}

func (c *testCluster) encoded() []byte {
	c.t.Helper()
	f, err := c.Take(c.t.Context())
	c.must(nil, err)
	text, err := json.Marshal(f)
	c.must(nil, err)
	return text
}

// restore checks that a dry run writes nothing and foretells the restore, and that a second restore has nothing to do.
func (c *testCluster) restore(f *File) (results map[string]Result) {
	c.t.Helper()
	run := func(dryRun bool) (Report, int) {
		before := c.writes
		report, err := c.Restore(c.t.Context(), f, dryRun)
		c.must(nil, err)
		return report, c.writes - before
	}
	planned, writes := run(true)
	report, _ := run(false)
	if writes > 0 || !slices.EqualFunc(planned.Entries, report.Entries, func(a, b Entry) bool { return a.Result == b.Result }) {
		c.t.Errorf("the dry run wrote %d times, and gave\n%v, against\n%v", writes, planned.Entries, report.Entries)
	}
	if again, writes := run(false); writes > 0 {
		c.t.Errorf("a second restore wrote %d times: %v", writes, again.Entries)
	}
	results = map[string]Result{}
	for _, entry := range report.Entries {
		results[entry.Kind+"/"+entry.Name] = entry.Result
	}
	return results
}
