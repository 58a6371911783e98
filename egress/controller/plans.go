package controller

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// plans keeps the ConfigMaps through which nodes get their plans. All Tables are by ConfigMap name.
type plans struct {
	term      *controlplane.Term
	namespace string

	objects *memo.Table[string, *corev1.ConfigMap]
	stored  *memo.Table[string, store.Document]
	// decided has the rounds' results, and committed those whose rows OVN has. The stored ones may lag behind.
	decided, committed *memo.Table[string, store.Document]
	// inForce is the committed or else the stored plan, with the stored reports.
	inForce *memo.Table[string, store.Document]
	blocks  *memo.Index[string, string, int]
}

func startPlans(ctx context.Context, t *controlplane.Term, namespace string) (*plans, error) {
	watch := t.Kube.Informers.ConfigMaps(ctx, kube.Filter{Namespace: namespace, Labels: store.Label})
	objects, err := kube.MirrorByName(ctx, t.Graph, watch)
	documents := func() *memo.Table[string, store.Document] {
		return memo.NewTable[string](memo.DeepEqual[store.Document])
	}
	p := &plans{
		term: t, namespace: namespace, objects: objects,
		stored: documents(), decided: documents(), committed: documents(), inForce: documents(),
		blocks: memo.NewIndex[string, string](memo.Identical[int]),
	}
	memo.Each(t.Graph, controlplane.StageResolve, objects, p.decode)
	memo.NewRule(t.Graph, controlplane.StageResolve, p.merge).FollowKeys(p.stored, p.committed)
	memo.NewRule(t.Graph, controlplane.StageReport, p.commit).FollowKeys(p.decided, objects)
	return p, err
}

func (p *plans) decode(r *memo.Reader, name string, object *corev1.ConfigMap) {
	d, _ := store.Decode(object) // One that cannot be read is replaced.
	p.stored.Put(r, name, d)
	if vpc, hops := d.SilentHops(); len(hops) > 0 {
		p.term.SilentHops.Put(r, vpc, name, hops)
	}
}

func (p *plans) merge(r *memo.Reader, name string) {
	stored, isStored := p.stored.Peek(name)
	d, isCommitted := p.committed.Peek(name)
	switch {
	case isStored && isCommitted:
		d.Reports = stored.Reports
	case isStored:
		d = stored
	case !isCommitted:
		return
	}
	p.inForce.Put(r, name, d)
	if d.Gateway != nil {
		p.blocks.Put(r, d.Gateway.VPC, name, d.Gateway.Inside.Block)
	}
}

// commit puts one decision in force, and stores it. Nodes must not act on a plan whose rows are not there.
func (p *plans) commit(r *memo.Reader, name string) {
	d, wanted := p.decided.Peek(name)
	object, _ := p.objects.Peek(name)
	if _, committed := p.committed.Peek(name); !wanted && !committed && object == nil {
		return
	}
	switch {
	case p.term.CommitError.Get(r) != nil:
	case !wanted:
		p.committed.Delete(name)
		if object != nil {
			p.remove(r, object)
		}
	case !p.isRejected(r, d):
		p.committed.Set(name, d)
		p.store(r, name, d, object)
	}
}

func (p *plans) store(r *memo.Reader, name string, d store.Document, object *corev1.ConfigMap) {
	client, want := p.term.Kube.CoreV1().ConfigMaps(p.namespace), d.Encode(name, object)
	if !store.Differs(object, want) {
		return
	}
	p.term.Write(r, controlplane.Write{
		Key: "ConfigMap/" + name, Tenant: cmp.Or(refOf(d).Namespace, refOf(d).Name), Object: controlplane.Reference(p.objectOf(d)),
		Do: func(ctx context.Context) (err error) {
			if object == nil {
				_, err = client.Create(ctx, want, metav1.CreateOptions{})
			} else {
				_, err = client.Update(ctx, want, metav1.UpdateOptions{})
			}
			return err
		},
	})
}

func (p *plans) remove(r *memo.Reader, object *corev1.ConfigMap) {
	p.term.Write(r, controlplane.Write{
		Key: "ConfigMap/" + object.Name, Tenant: p.namespace, Object: controlplane.Reference(object),
		Do: func(ctx context.Context) error {
			unchanged := metav1.NewRVDeletionPrecondition(object.ResourceVersion)
			return p.term.Kube.CoreV1().ConfigMaps(p.namespace).Delete(ctx, object.Name, *unchanged)
		},
	})
}

// refOf names the object that a plan and its rows were made from.
func refOf(d store.Document) problem.Ref {
	ref := d.Owner()
	if ref.Kind == "Vpc" && d.Gateway != nil {
		ref.Name = d.Gateway.VPC // An external port's own name includes its Subnet's.
	}
	return ref
}

func (p *plans) isRejected(r *memo.Reader, d store.Document) bool {
	conflicts, _ := p.term.Conflicts.Get(r, refOf(d))
	return slices.ContainsFunc(conflicts, func(c problem.Problem) bool { return c.Reason == northbound.ReasonRejected })
}

// objectOf returns enough of that object to record an Event on it.
func (p *plans) objectOf(d store.Document) kube.Object {
	switch ref, model := refOf(d), p.term.Networks.Peek(); ref.Kind {
	case store.GatewayKind:
		meta := metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, UID: types.UID(d.Gateway.UID)}
		return &kubeovnv1.VpcEgressGateway{ObjectMeta: meta}
	case plan.KindNatGateway:
		return &kubeovnv1.VpcNatGateway{ObjectMeta: metav1.ObjectMeta{Name: ref.Name, UID: types.UID(d.Gateway.UID)}}
	case "Subnet":
		return model.Subnets[ref.Name].Object
	default:
		return model.Vpcs[ref.Name].Object
	}
}

// history is the egress.History of one run of a Rule.
type history struct {
	plans  *plans
	reader *memo.Reader
}

func (h history) Document(name string) store.Document {
	d, _ := h.plans.inForce.Get(h.reader, name)
	return d
}

func (h history) Blocks(vpc string) []int { return h.plans.blocks.Group(h.reader, vpc) }
