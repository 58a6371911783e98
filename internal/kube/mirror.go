package kube

import (
	"cmp"
	"context"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/memo"
)

// Mirror returns a Table that follows a Cache, once it holds all that the API server had at the call.
func Mirror[P Object](ctx context.Context, g *memo.Graph, c *Cache[P]) (*memo.Table[types.NamespacedName, P], error) {
	return mirror(ctx, g, c, namespacedName, Packed[P].Unpack)
}

// MirrorByName is Mirror for a cluster-scoped kind, or for the objects of one namespace.
func MirrorByName[P Object](ctx context.Context, g *memo.Graph, c *Cache[P]) (*memo.Table[string, P], error) {
	return mirror(ctx, g, c, metav1.Object.GetName, Packed[P].Unpack)
}

// MirrorPacked is Mirror for a kind with an object for each pod. It holds no copies of them.
func MirrorPacked[P Object](ctx context.Context, g *memo.Graph, c *Cache[P]) (*memo.Table[types.NamespacedName, Packed[P]], error) {
	return mirror(ctx, g, c, namespacedName, func(p Packed[P]) Packed[P] { return p })
}

func namespacedName(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func mirror[K comparable, V any, P Object](
	ctx context.Context, g *memo.Graph, c *Cache[P], keyOf func(metav1.Object) K, valueOf func(Packed[P]) V,
) (*memo.Table[K, V], error) {
	table := memo.NewTable[K](memo.Never[V])
	if err := c.CatchUp(ctx); err != nil {
		return table, err
	}
	shown := func(item any) bool { return item != nil && (c.keep == nil || c.keep(Packed[P]{item}.Unpack())) }
	handler := c.onItems(func(before, after any) {
		switch {
		case before != nil && after != nil && metadataOf(before).GetResourceVersion() == metadataOf(after).GetResourceVersion():
			// A new listing repeats every object.
		case shown(after):
			key, value := keyOf(metadataOf(after)), valueOf(Packed[P]{after})
			g.Post(func() { table.Set(key, value) })
		case shown(before):
			key := keyOf(metadataOf(before))
			g.Post(func() { table.Delete(key) })
		}
	})
	err := WaitForSync(ctx, handler)
	g.Receive()
	return table, err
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
