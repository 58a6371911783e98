package ipam

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube/objectmeta"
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
	slices.SortFunc(objects, objectmeta.OldestFirst)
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

// store makes one IP object equal to its allocation.
func (m *Manager) store(r *memo.Reader, name string) {
	if isReservation(name) {
		return
	}
	want, _ := m.allocations.Peek(name)
	packed, _ := m.objects.Peek(types.NamespacedName{Name: name})
	have := packed.Unpack()
	upToDate := want != nil && isUpToDate(have, want)
	stored := upToDate || want != nil && holds(have, want)
	m.publish(r, name, want, stored)

	outcome, answered := m.outcomes.Peek(name)
	if answered && (upToDate || !reflect.DeepEqual(outcome.record, want)) {
		m.outcomes.Delete(name)
		outcome, answered = writeOutcome{}, false
	}
	if outcome.refusal != nil && !stored {
		m.storeFailures.Put(r, keyOf(want), fmt.Errorf("its address cannot be stored: %w; %s", outcome.refusal, controlplane.RefusalRemedy))
	}
	if have == nil || want != nil {
		m.abandoned.Delete(name)
	}
	switch {
	case upToDate, stored && answered && outcome.refusal == nil:
	case want != nil:
		m.write(r, want, have)
	case have != nil:
		m.remove(r, have)
	}
}

// publish makes an allocation one of the Term's Records, which get ports, once the watch shows it stored.
// It stays one while a deleted or edited object is put back.
func (m *Manager) publish(r *memo.Reader, name string, want *network.Record, stored bool) {
	published, _ := m.term.Records.Peek(name)
	waits := m.awaitsBatch(name, stored && published == nil)
	switch {
	case stored && !waits:
		m.term.Records.Set(name, want)
	case want != nil && reflect.DeepEqual(want, published):
	case !m.mayStandIn(r, published, want):
		m.term.Records.Delete(name)
	}
}

// mayStandIn reports whether a Record may stay in force until its replacement is stored, so that a node or a gateway
// is not cut off when its Subnet or its address is edited. It may until someone else is given one of its addresses.
func (m *Manager) mayStandIn(r *memo.Reader, old, replacement *network.Record) bool {
	if old == nil || replacement == nil || keyOf(old) != keyOf(replacement) || old.PodUID != replacement.PodUID {
		return false
	}
	m.taken.Get(r, old.Subnet)
	return m.allocator.Clash(old) == nil
}

// holds reports whether an object, which may be nil, reads back as record.
func holds(ip *kubeovnv1.IP, record *network.Record) bool {
	if ip == nil {
		return false
	}
	decoded, err := network.DecodeRecord(ip)
	return err == nil && reflect.DeepEqual(decoded, record)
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
	return reflect.DeepEqual(have.Spec, object.Spec) &&
		includes(have.Labels, object.Labels) && includes(have.Annotations, object.Annotations)
}

// writeOutcome is that of an attempt to store record which did not leave its object up to date.
type writeOutcome struct {
	record *network.Record
	// refusal is nil if admission changed the object, but nothing that the Record needs.
	refusal error
}

func (m *Manager) write(r *memo.Reader, want *network.Record, have *kubeovnv1.IP) {
	report := func(refusal error) {
		m.term.Post(func() { m.outcomes.Set(want.Name, writeOutcome{want, refusal}) })
	}
	create := func(ctx context.Context) error {
		// The watch brings the result, so the response is not decoded.
		request := m.term.Kube.KubeOVN.Post().Resource("ips").Param("fieldManager", controlplane.FieldManager)
		return request.Body(want.Object()).Do(ctx).Error()
	}
	update := func(ctx context.Context) error {
		object := want.Object()
		object.ResourceVersion = have.ResourceVersion
		result, err := m.term.Kube.IPs().Update(ctx, object, metav1.UpdateOptions{FieldManager: controlplane.FieldManager})
		switch {
		case err != nil || isUpToDate(result, want):
			return err
		case holds(result, want):
			report(nil)
			return nil
		default:
			return apierrors.NewBadRequest("admission changes the spec or the annotations of IP/" + want.Name)
		}
	}
	w := controlplane.Write{Key: "IP/" + want.Name, Tenant: m.tenantOf(want), Do: update, Refused: report}
	if have == nil {
		w.Do = create
	}
	m.term.Write(r, w)
}

func (m *Manager) tenantOf(record *network.Record) string {
	claim, _ := m.term.Claims.Peek(record.Name)
	return cmp.Or(record.Namespace, claim.Tenant, record.Subnet)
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
		Key: "IP/" + ip.Name, Tenant: cmp.Or(ip.Spec.Namespace, ip.Spec.Subnet), Object: controlplane.Reference(ip),
		Do: func(ctx context.Context) error {
			return client.Delete(ctx, ip.Name, *metav1.NewPreconditionDeleteOptions(string(ip.UID)))
		},
	})
}
