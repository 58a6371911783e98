package controller

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/problem"
)

// kind is one of the kubeovn.io kinds whose status the feature writes.
type kind[T any, P interface {
	*T
	kube.Object
}] struct {
	*kube.Cache[P]
	term      *controlplane.Term
	resource  string
	announced map[types.UID]problem.List
}

func watchKind[T any, P interface {
	*T
	kube.Object
}](ctx context.Context, t *controlplane.Term, resource string) *kind[T, P] {
	return newKind(t, resource, kube.Watch[T, P](ctx, t.Kube.KubeOVN, resource, kube.Filter{}))
}

func newKind[T any, P interface {
	*T
	kube.Object
}](t *controlplane.Term, resource string, cache *kube.Cache[P]) *kind[T, P] {
	k := &kind[T, P]{Cache: cache, term: t, resource: resource}
	k.Notify(t.Wake)
	return k
}

// report writes the statuses that changed, announces new problems, and lets deleted objects go.
func (k *kind[T, P]) report(verdicts []egress.Verdict[P]) {
	announced := map[types.UID]problem.List{}
	for _, v := range verdicts {
		announced[v.Object.GetUID()] = v.Problems
		if equality.Semantic.DeepEqual(v.Object, v.Edited) {
			continue
		}
		if !slices.Equal(v.Problems, k.announced[v.Object.GetUID()]) {
			k.term.Announce(v.Object, v.Problems)
		}
		k.write(v.Edited, true)
	}
	k.announced = announced
	for _, object := range k.List() {
		if object.GetDeletionTimestamp() == nil {
			continue
		}
		if edited, ok := object.DeepCopyObject().(P); ok && controlplane.ReleaseFinalizers(edited) {
			k.write(edited, false)
		}
	}
}

func (k *kind[T, P]) write(object P, status bool) {
	client := kube.Typed[T, P](k.term.Kube.KubeOVN, k.resource, object.GetNamespace())
	update := client.Update
	if status {
		update = client.UpdateStatus
	}
	k.term.Write(k.resource+"/"+object.GetNamespace()+"/"+object.GetName(), func(ctx context.Context) error {
		_, err := update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}
