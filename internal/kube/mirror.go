package kube

import (
	"cmp"
	"context"
	"iter"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/memo"
)

// Mirror returns a Table that follows a Cache, once it holds all that the API server had at the call.
func Mirror[P Object](ctx context.Context, g *memo.Graph, c *Cache[P]) (*memo.Table[types.NamespacedName, P], error) {
	return mirror(ctx, g, c, func(object P) types.NamespacedName {
		return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	})
}

// MirrorByName is Mirror for a cluster-scoped kind, or for the objects of one namespace.
func MirrorByName[P Object](ctx context.Context, g *memo.Graph, c *Cache[P]) (*memo.Table[string, P], error) {
	return mirror(ctx, g, c, P.GetName)
}

func mirror[K comparable, P Object](ctx context.Context, g *memo.Graph, c *Cache[P], keyOf func(P) K) (*memo.Table[K, P], error) {
	table := memo.NewTable[K](func(a, b P) bool { return a.GetResourceVersion() == b.GetResourceVersion() })
	if err := c.CatchUp(ctx); err != nil {
		return table, err
	}
	handler := c.OnChange(func(before, after P) {
		if reflect.ValueOf(after).IsNil() {
			g.Post(func() { table.Delete(keyOf(before)) })
		} else {
			g.Post(func() { table.Set(keyOf(after), after) })
		}
	})
	err := WaitForSync(ctx, handler)
	g.Receive()
	return table, err
}

// SameSpec reports whether two versions of an object can differ only in status, labels, annotations and finalizers.
func SameSpec[P Object](a, b P) bool {
	sameFate := (a.GetDeletionTimestamp() == nil) == (b.GetDeletionTimestamp() == nil)
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration() && sameFate
}

// Sorted collects a Table's objects, ordered by namespace and name.
func Sorted[K comparable, P Object](all iter.Seq2[K, P]) (objects []P) {
	for _, object := range all {
		objects = append(objects, object)
	}
	slices.SortFunc(objects, CompareNames)
	return objects
}

// CompareNames orders objects by namespace and name.
func CompareNames[P Object](a, b P) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}
