package tracker

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func testService(namespace, name string, externalIPs ...string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{ExternalIPs: externalIPs},
	}
}

func testSlice(namespace, owner string, pods ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "slice", Labels: map[string]string{discoveryv1.LabelServiceName: owner}},
	}
	for _, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: pod}})
	}
	return slice
}

func testNamespace(name, team string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}}
}

func start(t *testing.T, objects ...kube.Object) (*kubetest.Server, *Tracker) {
	api := kubetest.New(t)
	api.Put(objects...)
	tracker := New(t.Context(), api.Client().Informers)
	if err := tracker.CatchUp(t.Context()); err != nil {
		t.Fatal(err)
	}
	return api, tracker
}

func TestAChangeTouchesOnlyItsServices(t *testing.T) {
	const shared = "192.0.2.1"
	for name, c := range map[string]struct {
		edit kube.Object
		want string
	}{
		"an edit":                        {testService("red", "b"), "red/b"},
		"a shared address is given up":   {testService("red", "a"), "blue/c red/a"},
		"a shared address is asked for":  {testService("red", "b", shared), "blue/c red/a red/b"},
		"new endpoints":                  {testSlice("red", "a", "web"), "red/a"},
		"a slice passes to another":      {testSlice("red", "b"), "red/a red/b"},
		"a namespace gets another label": {testNamespace("red", "other"), "red/a red/b"},
	} {
		t.Run(name, func(t *testing.T) {
			api, tracker := start(t, testNamespace("red", "red"), testNamespace("blue", "blue"), testSlice("red", "a"),
				testService("red", "a", shared), testService("red", "b"), testService("blue", "c", shared))
			var dirty kube.Dirty[string]
			handler := tracker.OnChange(func(name types.NamespacedName) { dirty.Mark(name.String()) })
			if err := kube.WaitForSync(t.Context(), handler); err != nil {
				t.Fatal(err)
			}
			if first := dirty.Take(); len(first) != 3 {
				t.Errorf("the first round touched %v, want all three Services", first)
			}
			api.Put(c.edit)
			touched := map[string]struct{}{}
			nstest.Eventually(t, func() error {
				maps.Copy(touched, dirty.Take())
				if got := strings.Join(slices.Sorted(maps.Keys(touched)), " "); got != c.want {
					return fmt.Errorf("it touched %q, want %q", got, c.want)
				}
				return nil
			})
		})
	}
}

func TestServicesOfPodTellsApartPodsThatShareABucket(t *testing.T) {
	var pods []string
	for i := range 8 * podBuckets {
		pods = append(pods, fmt.Sprint("pod-", i))
	}
	_, tracker := start(t, testSlice("red", "many", pods...), testSlice("blue", "one", "web"))
	for pod, want := range map[string]string{"red/pod-7": "[red/many]", "blue/web": "[blue/one]", "red/web": "[]", "blue/pod-7": "[]"} {
		namespace, name, _ := strings.Cut(pod, "/")
		if got := fmt.Sprint(tracker.ServicesOfPod(namespace, name)); got != want {
			t.Errorf("%s is in %s, want %s", pod, got, want)
		}
	}
}
