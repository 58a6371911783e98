package addresses

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// load fills the allocator from the IP objects. If two have one address, the one whose pod exists keeps it, else the older.
// An object that cannot be read is reported and left alone; its pod gets the same address again from its annotations.
func (m *Manager) load() {
	var objects []*kubeovnv1.IP
	for _, packed := range m.objects.PeekAll() {
		objects = append(objects, packed.Unpack())
	}
	slices.SortFunc(objects, func(a, b *kubeovnv1.IP) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var records, orphans []*network.Record
	for _, ip := range objects {
		if !network.IsRecord(ip) {
			m.inherited[ip.Name] = true
			continue
		}
		switch r, err := network.DecodeRecord(ip); {
		case err != nil:
			m.term.Log.Warn("passing over an address record", "error", err)
		case m.outlivedPod(r):
			orphans = append(orphans, r)
		default:
			records = append(records, r)
		}
	}
	for _, r := range slices.Concat(records, orphans) {
		if err := m.put(r); err != nil {
			m.term.Log.Warn("dropping a duplicate address record", "record", r.Name, "error", err)
			continue
		}
		m.term.Records.Set(r.Name, r)
	}
}

func (m *Manager) outlivedPod(r *network.Record) bool {
	pod := m.pod(keyOf(r))
	return r.Holder == network.HolderPod && (pod == nil || pod.UID != r.PodUID)
}

// store makes one IP object equal to its allocation. The allocation becomes one of the Term's Records, and
// so gets its port, when the watch shows it stored. It stays one while a deleted or edited object is put back.
func (m *Manager) store(r *memo.Reader, name string) {
	if isReservation(name) {
		return
	}
	want, _ := m.allocations.Peek(name)
	packed, _ := m.objects.Peek(types.NamespacedName{Name: name})
	have := packed.Unpack()
	published, _ := m.term.Records.Peek(name)
	upToDate := want != nil && isUpToDate(have, want)
	isPublished := want != nil && reflect.DeepEqual(want, published)
	waits := m.awaitsBatch(name, upToDate && !isPublished)
	if isPublished || upToDate && !waits {
		m.term.Records.Set(name, want)
	} else {
		m.term.Records.Delete(name)
	}
	m.showStoreFailure(r, name, want, upToDate)
	if have == nil || want != nil {
		m.abandoned.Delete(name)
	}
	switch {
	case want != nil && !upToDate:
		m.write(r, want, have)
	case want == nil && have != nil:
		m.remove(r, have)
	}
}

// isUpToDate allows other labels and annotations, since an admission webhook may add some to every write.
func isUpToDate(have *kubeovnv1.IP, want *network.Record) bool {
	if have == nil {
		return false
	}
	includes := func(all, some map[string]string) bool {
		return labels.ValidatedSetSelector(some).Matches(labels.Set(all))
	}
	object := want.Object()
	return reflect.DeepEqual(have.Spec, object.Spec) && includes(have.Labels, object.Labels) && includes(have.Annotations, object.Annotations)
}

// writeRefusal is the API server's answer to the last attempt to store record.
type writeRefusal struct {
	record *network.Record
	err    error
}

// showStoreFailure tells a holder that waits for its IP object why the API server refuses that.
func (m *Manager) showStoreFailure(r *memo.Reader, name string, want *network.Record, upToDate bool) {
	refusal, refused := m.writeRefusals.Peek(name)
	if !refused {
		return
	}
	if !reflect.DeepEqual(refusal.record, want) || upToDate {
		m.writeRefusals.Delete(name)
		return
	}
	if _, stored := m.term.Records.Peek(name); !stored {
		m.storeFailures.Put(r, keyOf(want), fmt.Errorf("its address cannot be stored: %w; %s", refusal.err, controlplane.RefusalRemedy))
	}
}

func (m *Manager) write(r *memo.Reader, want *network.Record, have *kubeovnv1.IP) {
	m.term.Write(r, controlplane.Write{
		Key:    "IP/" + want.Name,
		Tenant: cmp.Or(want.Namespace, want.Name),
		Do: func(ctx context.Context) error {
			object, request := want.Object(), m.term.Kube.KubeOVN.Post()
			if have != nil {
				object.ResourceVersion = have.ResourceVersion
				request = m.term.Kube.KubeOVN.Put().Name(want.Name)
			}
			// The watch brings the result, so the response is not decoded.
			return request.Resource("ips").Param("fieldManager", controlplane.FieldManager).Body(object).Do(ctx).Error()
		},
		Refused: func(err error) {
			m.term.Post(func() { m.writeRefusals.Set(want.Name, writeRefusal{want, err}) })
		},
	})
}

// remove leaves an object that Weft did not write, or cannot read, until someone deletes it.
func (m *Manager) remove(r *memo.Reader, ip *kubeovnv1.IP) {
	client := m.term.Kube.IPs()
	released := ip.DeepCopy()
	controlplane.ReleaseFinalizers(released)
	if controlplane.Update(m.term.Loop, r, "IP", client.Update, ip, released) {
		return
	}
	_, abandoned := m.abandoned.Peek(ip.Name)
	if _, err := network.DecodeRecord(ip); err != nil && !abandoned {
		return
	}
	m.term.Write(r, controlplane.Write{
		Key: "IP/" + ip.Name, Tenant: cmp.Or(ip.Spec.Namespace, ip.Name), Object: controlplane.Reference(ip),
		Do: func(ctx context.Context) error {
			return client.Delete(ctx, ip.Name, *metav1.NewPreconditionDeleteOptions(string(ip.UID)))
		},
	})
}
