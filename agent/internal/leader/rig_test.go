package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go4.org/netipx"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/agent/internal/vpcport"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	egresscontroller "github.com/weftnet/weft/egress/controller"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/services/loadbalancer"
	"github.com/weftnet/weft/services/service"
)

func TestMain(m *testing.M) {
	// client-go's handlers pause by the real clock, which is decades ahead of synctest's.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(logr.Discard())
	m.Run()
}

// memoryDatabase stands in for the ovn.Applier, whose own tests show that it makes OVN equal to its Units.
type memoryDatabase struct {
	mu        sync.Mutex
	wanted    map[*northbound.Unit]bool
	committed []*northbound.Unit
	// added counts the calls to Add.
	added int
	sets  *network.Sets
	// down makes every call fail, and rejected is what Commit then reports.
	down     bool
	rejected problem.List
	// inspect, if set, sees the rows of each Commit.
	inspect func(rows string)
}

func (d *memoryDatabase) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *memoryDatabase) Add(u *northbound.Unit, _ int) {
	d.locked(func() {
		d.wanted[u] = true
		d.added++
	})
}

func (d *memoryDatabase) Remove(u *northbound.Unit) { d.locked(func() { delete(d.wanted, u) }) }

var errDown = errors.New("the database is down")

func (d *memoryDatabase) ForeignSets(context.Context) (*network.Sets, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down {
		return nil, errDown
	}
	return d.sets, nil
}

func (d *memoryDatabase) Commit(context.Context) (ovn.Result, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down {
		return ovn.Result{}, errDown
	}
	d.committed = slices.Collect(maps.Keys(d.wanted))
	if d.inspect != nil {
		d.inspect(northbound.Dump(d.committed))
	}
	return ovn.Result{Problems: d.rejected}, nil
}

func (*memoryDatabase) PinTunnelKeys(context.Context, string) error { return nil }

func (d *memoryDatabase) rows() (dump string) {
	d.locked(func() { dump = northbound.Dump(d.committed) })
	return dump
}

// rig is one term of a leader with all its features. It must run under synctest.
type rig struct {
	t       *testing.T
	api     *kubetest.Server
	db      *memoryDatabase
	loop    *controlplane.Loop
	stop    func()
	metrics *metrics
}

const systemNamespace = "weft-system"

// variant is the administrator's choices.
type variant struct{ bpf, confine bool }

func startRig(t *testing.T, api *kubetest.Server, v variant, sets *network.Sets) *rig {
	t.Helper()
	var ranges netipx.IPSetBuilder
	ranges.AddPrefix(netip.MustParsePrefix("203.0.113.0/31"))
	cfg := Config{
		Services: service.Settings{BPF: v.bpf, ExternalIPs: network.Build(&ranges)},
		Log:      slog.New(slog.DiscardHandler), State: new(State),
		Features: []controlplane.Feature{
			vpcport.Feature, loadbalancer.Feature(network.Build(&ranges), v.bpf),
			egresscontroller.Feature(systemNamespace, egresscontroller.Settings{ConfineAll: v.confine}),
		},
	}
	ctx, cancel := context.WithCancel(t.Context())
	r := &rig{t: t, api: api, db: &memoryDatabase{wanted: map[*northbound.Unit]bool{}, sets: cmp.Or(sets, &network.Sets{})}}
	r.loop = controlplane.NewLoop(ctx, api.InProcessClient(), "n1", cfg.Log)
	r.metrics = newMetrics(nil)
	c, err := newController(ctx, cfg, networktest.Config(t), r.loop, r.db, r.metrics)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { c.run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	r.settle()
	return r
}

// settle lets every timer of the leader's run out.
func (r *rig) settle() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

// object reads a manifest in YAML's flow style, without the outer braces. id is "Kind/name" or "Kind/namespace/name".
func object(t *testing.T, id, body string) kube.Object {
	t.Helper()
	ref := problem.ParseRef(id)
	for _, group := range []schema.GroupVersion{
		kubeovnv1.SchemeGroupVersion, nadv1.SchemeGroupVersion, corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion,
		networkingv1.SchemeGroupVersion, discoveryv1.SchemeGroupVersion,
	} {
		made, _ := kube.Scheme.New(group.WithKind(ref.Kind))
		if o, ok := made.(kube.Object); ok {
			if err := yaml.UnmarshalStrict([]byte("{"+body+"}"), o); err != nil {
				t.Fatalf("%s {%s}: %v", id, body, err)
			}
			o.SetNamespace(ref.Namespace)
			o.SetName(ref.Name)
			return o
		}
	}
	t.Fatalf("%s is of no known kind", id)
	return nil
}

func (r *rig) apply(id, body string) {
	r.t.Helper()
	r.api.Apply(object(r.t, id, body))
}

func (r *rig) remove(id string) {
	r.t.Helper()
	r.api.Remove(object(r.t, id, ""))
}

const readyNode = "status: {conditions: [{type: Ready, status: 'True'}], addresses: [{type: InternalIP, address: 172.18.0.11}]}"

// addTenant adds a Vpc and a namespace of that name, and a Subnet.
func (r *rig) addTenant(name string) {
	r.apply("Namespace/"+name, "")
	r.apply("Vpc/"+name, fmt.Sprintf("spec: {namespaces: [%s]}", name))
	r.apply("Subnet/"+name+"-net", fmt.Sprintf("spec: {vpc: %s, default: true, cidrBlock: 10.0.0.0/24}", name))
}

func (r *rig) hasPort(pod, namespace string) bool {
	return strings.Contains(r.db.rows(), " name="+network.PodRecordName(namespace, pod)+" ")
}

// events returns the messages of an object's Events with one reason.
func (r *rig) events(id, reason string) (messages []string) {
	for _, e := range kubetest.All[corev1.Event](r.api) {
		about := problem.Ref{Kind: e.InvolvedObject.Kind, Namespace: e.InvolvedObject.Namespace, Name: e.InvolvedObject.Name}
		if about.String() == id && e.Reason == reason {
			messages = append(messages, e.Message)
		}
	}
	return messages
}
