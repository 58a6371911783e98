package kube

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Filter narrows a watch. The zero value selects everything.
type Filter struct {
	Namespace string
	Labels    string
	Fields    string
}

// Cache mirrors one resource. The objects that it returns must not be modified.
type Cache[P Object] struct {
	informer cache.SharedIndexInformer
}

// Watch starts mirroring a resource until ctx ends, and returns at once:
//
//	pods := kube.Watch[corev1.Pod](ctx, c.CoreV1().RESTClient(), "pods", kube.Filter{})
//
// Each trim function may drop what no reader needs from an object before it is stored.
func Watch[T any, P interface {
	*T
	Object
}](ctx context.Context, group rest.Interface, resource string, filter Filter, trim ...func(P)) *Cache[P] {
	source := cache.NewFilteredListWatchFromClient(group, resource, filter.Namespace, func(o *metav1.ListOptions) {
		o.LabelSelector, o.FieldSelector = filter.Labels, filter.Fields
		// "0" lets a lagging server answer, and readers delete what they do not see.
		if o.ResourceVersion == "0" && !o.Watch {
			o.ResourceVersion = ""
		}
	})
	informer := cache.NewSharedIndexInformer(source, P(new(T)), 0,
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	// SetTransform fails only on an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		if object, ok := item.(P); ok {
			object.SetManagedFields(nil)
			for _, f := range trim {
				f(object)
			}
		}
		return item, nil
	})
	go informer.RunWithContext(ctx)
	return &Cache[P]{informer: informer}
}

// HasSynced reports whether the first listing has arrived.
func (c *Cache[P]) HasSynced() bool { return c.informer.HasSynced() }

// Get returns an object by name. The namespace is empty for cluster-scoped kinds.
func (c *Cache[P]) Get(namespace, name string) (P, bool) {
	item, _, _ := c.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	object, ok := item.(P)
	return object, ok
}

// List returns every object, ordered by namespace and name.
func (c *Cache[P]) List() []P { return sorted[P](c.informer.GetStore().List()) }

// InNamespace returns one namespace's objects, ordered by name.
func (c *Cache[P]) InNamespace(namespace string) []P {
	// ByIndex fails only on an unknown index.
	items, _ := c.informer.GetIndexer().ByIndex(cache.NamespaceIndex, namespace)
	return sorted[P](items)
}

func sorted[P Object](items []any) []P {
	objects := make([]P, 0, len(items))
	for _, item := range items {
		if object, ok := item.(P); ok {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b P) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// OnChange calls f after each change, starting with the objects already
// there. before is nil for a creation, and after for a deletion. Calls come
// from one goroutine, and may trail the cache's content.
func (c *Cache[P]) OnChange(f func(before, after P)) {
	typed := func(item any) P {
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		object, _ := item.(P)
		return object
	}
	// AddEventHandler fails only once the watch has stopped, when there is nothing to report.
	_, _ = c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { f(typed(nil), typed(item)) },
		UpdateFunc: func(before, after any) { f(typed(before), typed(after)) },
		DeleteFunc: func(item any) { f(typed(item), typed(nil)) },
	})
}

// Notify calls wake after each change.
func (c *Cache[P]) Notify(wake func()) { c.OnChange(func(P, P) { wake() }) }

// Syncer is any Cache.
type Syncer interface{ HasSynced() bool }

// WaitForSync returns once every cache holds its first listing, or with ctx's error.
func WaitForSync(ctx context.Context, caches ...Syncer) error {
	for _, c := range caches {
		if !cache.WaitForCacheSync(ctx.Done(), c.HasSynced) {
			return ctx.Err()
		}
	}
	return nil
}
